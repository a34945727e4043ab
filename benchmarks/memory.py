"""A process's memory, as Linux counts it."""

import re
from pathlib import Path


def resident(which: str = "VmHWM") -> int:
    """The peak in bytes, or with `VmRSS` the present size."""
    found = re.search(rf"{which}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024

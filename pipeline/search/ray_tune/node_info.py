"""What a node says of itself: its cache, its GPUs and its autoscaler.

Ray runs these on nodes that may lack our dependencies, so the imports at the top are standard.
"""

import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

NO_GPU = "PyTorch finds no GPU that it can use, so trials run on the CPU."


def node_cache() -> Path:
    """Where a cluster's node keeps packs and episodes."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fewsweep")
    return Path(os.environ.get("FEWSWEEP_CACHE") or usual).expanduser().resolve()


class GpuInfo(NamedTuple):
    host: str
    is_apple: bool  # Ray counts Apple silicon as one GPU, which no trial uses
    problem: str | None  # why this PyTorch cannot use its NVIDIA cards
    memory_gib: float | None


def gpu_info() -> GpuInfo:
    try:
        from ....models.devices import gpu_problem
    except ImportError:  # which the check of its libraries will explain
        return GpuInfo(platform.node(), False, None, None)
    is_apple = platform.system() == "Darwin"
    return GpuInfo(platform.node(), is_apple, gpu_problem(), gpu_memory_gib())


def gpu_memory_gib() -> float | None:
    """The memory of the smallest GPU. PyTorch would see only the cards that Ray has given out."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
    return min((int(mib) / 1024 for mib in listed if mib.isdecimal()), default=None)


def autoscaler_config(session: str) -> dict[str, Any]:
    """On the head: the autoscaler's configuration. Ray has no API for it, so the file is found in
    the autoscaler's command line.
    """
    import psutil
    import yaml

    for process in psutil.process_iter(["cmdline"]):
        flags = dict(word.split("=", 1) for word in process.info["cmdline"] or [] if "=" in word)
        if session in flags.get("--logs-dir", "") and "--autoscaling-config" in flags:
            path = Path(process.cwd()) / Path(flags["--autoscaling-config"]).expanduser()
            return yaml.safe_load(path.read_text())
    return {}

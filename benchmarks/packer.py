"""Packing, in a process that loads no more than `fewsweep pack` does."""

import time
from pathlib import Path

from fewsweep.pipeline.data.packing import write_pack
from fewsweep.pipeline.data.plan import PackOptions, plan_pack

from .memory import resident


def pack(images: Path, folder: Path, options: PackOptions) -> tuple[float, float, int, int]:
    """Seconds, the cores kept busy, peak bytes and the images packed."""
    began, worked = time.perf_counter(), time.process_time()
    manifest = write_pack(plan_pack(images, options), folder).manifest
    seconds = time.perf_counter() - began
    count = sum(sum(split.counts) for split in manifest.splits.values())
    return seconds, (time.process_time() - worked) / seconds, resident(), count

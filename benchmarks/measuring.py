"""What both sides of a comparison share: the job, the clock and the gauge of memory."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .memory import resident

WAY = 5
SCORED_EPISODES = 600


@dataclass(frozen=True)
class Data:
    """The same images and episodes, as a pack and as files."""

    pack: Path
    size: int
    stored_size: int
    files: dict[str, list[Path]]  # each split's, in the pack's order


@dataclass(frozen=True)
class Workload:
    data: Data
    method: str
    shot: int
    queries: int
    threads: int
    device: str
    split: str
    episodes: NDArray[np.int32]
    seconds: float  # the least length of a timed round
    workers: tuple[int, ...]  # the counts that the baseline's loader tries
    settings: dict[str, bool | int | float | str] = field(default_factory=dict)  # ours


class Timing(NamedTuple):
    seconds: float  # for each episode
    peak: int  # bytes: the process's, without a loader's workers; or the GPU's
    growth: int  # the part of that which came after the set-up
    workers: int = 0


def pace(step: Callable[[], object], seconds: float, device: str = "cpu") -> float:
    """Wall-clock seconds for each call, over at least two calls and `seconds`."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    began, calls = time.perf_counter(), 0
    while calls < 2 or time.perf_counter() - began < seconds:
        step()
        calls += 1
    wait()
    return (time.perf_counter() - began) / calls


class Gauge:
    """Make it after the set-up."""

    def __init__(self, device: str) -> None:
        self._on_gpu = device == "cuda"
        self._start = torch.cuda.memory_reserved() if self._on_gpu else resident("VmRSS")

    def timing(self, seconds: float, workers: int = 0) -> Timing:
        peak = torch.cuda.max_memory_reserved() if self._on_gpu else resident()
        return Timing(seconds, peak, peak - self._start, workers)

"""One run of the benchmarks: its data, its clock, and the rows that it has finished."""

import os
import platform
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch

from fewsweep.models.errors import InputError
from fewsweep.models.kernels.library import available
from fewsweep.pipeline.data.episodes import Episodes
from fewsweep.pipeline.data.names import Split
from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.data.packing import write_pack
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from fewsweep.pipeline.data.sampling import EpisodeShape

from .isolation import Failed, isolated
from .measuring import SCORED_EPISODES, WAY, Data, Workload
from .rows import BenchmarkRow

T = TypeVar("T")

CORES = len(os.sched_getaffinity(0))
# No test split, since only times are taken.
SPLITS = "50/50/0%"
_QUERIES = {1: 15, 5: 10}  # by shot, as in the papers


@dataclass(frozen=True)
class Options:
    images: Path
    device: str
    size: int
    seconds: float


class Bench:
    def __init__(
        self, options: Options, scratch: Path, only: re.Pattern[str], minutes: float
    ) -> None:
        self.options, self.folder, self._only = options, scratch, only
        self.deadline = time.monotonic() + 60 * minutes
        self.rows: list[BenchmarkRow] = []

    def describe(self) -> str:
        found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        parts = [
            f"{found[1] if found else platform.machine()}, {CORES} cores",
            *([torch.cuda.get_device_name()] if self.options.device == "cuda" else []),
            f"PyTorch {torch.__version__}",
            f"CPU kernels {'on' if available() else 'off'}",
            f"{self.options.size} px",
        ]
        return "; ".join(parts)

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        return isolated(lambda: time.monotonic() > self.deadline, function, *arguments)

    def measure(self, name: str, work: Callable[[], list[BenchmarkRow]]) -> None:
        self.rows += self._rows(name, work)

    def measure_together(
        self, works: dict[str, Callable[[], list[BenchmarkRow]]], max_concurrent: int
    ) -> None:
        """For work that is not timed."""
        with ThreadPoolExecutor(max_concurrent) as pool:
            try:
                for rows in pool.map(self._rows, works, works.values()):
                    self.rows += rows
            except BaseException:
                self.deadline = 0  # which ends the other threads' processes
                raise

    def _rows(self, name: str, work: Callable[[], list[BenchmarkRow]]) -> list[BenchmarkRow]:
        """None if `--only` leaves the name out. A failure is shown as a row."""
        if not self._only.search(name):
            return []
        print(name, file=sys.stderr, flush=True)
        try:
            return work()
        except Failed as failure:
            print(failure, file=sys.stderr)
            return [BenchmarkRow.failure(name, failure.reason)]

    @cached_property
    def data(self) -> Data:
        plan = plan_pack(self.options.images, PackOptions(self.options.size, SPLITS))
        pack = write_pack(plan, self.folder / "pack")
        shape = EpisodeShape(WAY, 1, _QUERIES[1])
        if not all(shape.fits(pack.manifest.splits[split].counts) for split in ("train", "val")):
            raise InputError(
                f"{self.options.images} needs {2 * WAY} or more classes, each of "
                f"{shape.images_per_class} or more images."
            )
        files: dict[str, list[Path]] = {"train": [], "val": []}
        for entry in plan.entries:
            files[entry.split].append(entry.image.path)
        return Data(pack.folder, self.options.size, pack.manifest.stored_size, files)

    def job(self, method: str, shot: int, threads: int, split: Split = "train") -> Workload:
        options, shape = self.options, EpisodeShape(WAY, shot, _QUERIES[shot])
        series = Episodes(Pack.open(self.data.pack), split, shape, 0, self.folder)
        workers = {CORES // 2, CORES} | ({0} if options.device == "cpu" else set())
        return Workload(
            data=self.data,
            method=method,
            shot=shot,
            queries=shape.queries,
            threads=threads,
            device=options.device,
            split=split,
            episodes=series.first(SCORED_EPISODES),
            seconds=options.seconds,
            workers=tuple(sorted(workers)),
        )

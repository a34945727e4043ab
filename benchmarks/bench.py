"""One run of the benchmarks: its data, its clock, and the rows that it has finished."""

import hashlib
import json
import os
import platform
import re
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch

from fewsweep.models.errors import InputError
from fewsweep.models.files import write_whole
from fewsweep.models.kernels.library import available
from fewsweep.pipeline.data.episodes import Episodes
from fewsweep.pipeline.data.names import Split
from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.data.packing import write_pack
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from fewsweep.pipeline.data.sampling import EpisodeShape

from . import ROOT
from .arithmetic import peak_rate
from .isolation import Failed, isolated
from .measuring import SCORED_EPISODES, WAY, Data, Job
from .rows import Row, plural

Result = TypeVar("Result")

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
    def __init__(self, options: Options, out: Path, only: str, minutes: float) -> None:
        self.options, self._only = options, re.compile(only, re.IGNORECASE)
        self.deadline = time.monotonic() + 60 * minutes
        self.machine = _machine(options.device)
        # Rows are taken over only from a run of the same code, machine and options.
        self.folder = out / _fingerprint(repr(options), self.machine)
        self._saved = self.folder / "rows.json"
        saved = json.loads(self._saved.read_text()) if self._saved.exists() else {}
        self._done = {
            name: [Row(**r) for r in rows] for name, rows in saved.get("rows", {}).items()
        }
        self._rates: dict[str, float] = saved.get("rates", {})
        self.rows: list[Row] = []
        self._saving = threading.Lock()

    def describe(self) -> str:
        rates = (f"{rate / 1e9:,.0f} GFLOP/s on {where}" for where, rate in self._rates.items())
        return "; ".join([self.machine, f"{self.options.size} px", *rates])

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return isolated(lambda: time.monotonic() > self.deadline, function, *arguments)

    def wants(self, name: str) -> bool:
        return bool(self._only.search(name)) and name not in self._done

    def measure(self, name: str, work: Callable[[], list[Row]]) -> None:
        self.rows += self._result(name, work)

    def measure_together(self, works: dict[str, Callable[[], list[Row]]], at_once: int) -> None:
        """For work that is not timed."""
        with ThreadPoolExecutor(at_once) as pool:
            try:
                for rows in pool.map(self._result, works, works.values()):
                    self.rows += rows
            except BaseException:
                self.deadline = 0  # which ends the other threads' processes
                raise

    def _result(self, name: str, work: Callable[[], list[Row]]) -> list[Row]:
        """A failure is shown as a row and not saved, so that the next run tries again."""
        if not self.wants(name):
            return self._done[name] if self._only.search(name) else []
        print(name, file=sys.stderr, flush=True)
        try:
            rows = work()
        except Failed as failure:
            print(failure, file=sys.stderr)
            return [Row.failure(name, failure.reason)]
        if not any(row.failed for row in rows):
            with self._saving:
                self._done[name] = rows
                done = {name: list(map(asdict, rows)) for name, rows in self._done.items()}
                write_whole(
                    {self._saved: json.dumps({"rates": self._rates, "rows": done}).encode()}
                )
        return rows

    def rate(self, threads: int) -> float:
        where = "the GPU" if self.options.device == "cuda" else plural(threads, "thread")
        if where not in self._rates:
            self._rates[where] = self.run(peak_rate, self.options.device, threads)
        return self._rates[where]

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

    def job(self, method: str, shot: int, threads: int, split: Split = "train") -> Job:
        options, shape = self.options, EpisodeShape(WAY, shot, _QUERIES[shot])
        series = Episodes(Pack.open(self.data.pack), split, shape, 0, self.folder)
        workers = {CORES // 2, CORES} | ({0} if options.device == "cpu" else set())
        return Job(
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


@cache
def _machine(device: str) -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    parts = [
        f"{found[1] if found else platform.machine()}, {CORES} cores",
        *([torch.cuda.get_device_name()] if device == "cuda" else []),
        f"PyTorch {torch.__version__}",
        f"CPU kernels {'on' if available() else 'off'}",
    ]
    return "; ".join(parts)


def _fingerprint(*facts: str) -> str:
    digest = hashlib.sha256(repr(facts).encode())
    for part in ("benchmarks", "models", "pipeline"):
        for path in sorted((ROOT / part).rglob("*")):
            if path.suffix in (".py", ".cpp", ".h"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:12]

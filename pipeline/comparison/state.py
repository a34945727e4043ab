"""A comparison at one moment, and the work that it has left."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..search.study.records import Sweep
from .records import Cell, ComparisonRecord


class Left(NamedTuple):
    trials: int = 0  # trials that have not ended
    share: float = 0.0  # the same, less what they have done


class CellProgress(NamedTuple):
    method: str
    pack: str
    shot: int
    best: float | None  # on validation
    is_running: bool
    has_failed: bool
    search: Left
    final_runs: Left
    readings: int  # left

    @property
    def remaining(self) -> int:
        return self.search.trials + self.final_runs.trials + self.readings


@dataclass(frozen=True)
class ComparisonState:
    name: str
    record: ComparisonRecord
    sweeps: dict[str, Sweep]  # those of its sweeps that exist
    driver: str | None = None  # which process is running it, if any is

    @cached_property
    def cells(self) -> list[CellProgress]:
        return list(map(self._progress, self.record.cells))

    @property
    def remaining(self) -> int:
        return sum(cell.remaining for cell in self.cells)

    def _progress(self, cell: Cell) -> CellProgress:
        record, searching, training, readings = self.record, Left(), [], 0
        search, finals = self.sweeps.get(record.search(cell)), record.distinct_final_runs(cell)
        best = search.best.val_accuracy if search and search.best else None
        if cell.choice:
            best = cell.choice.val_accuracies[cell.choice.trial]
        elif not cell.failure:
            searching, runs = _left(search, range(record.trials)), 2 * record.seeds
            training, readings = [Left(runs, runs)], runs * len(record.tested_on(cell))
        for each in finals:
            unread = list(record.unread(cell, each))
            training.append(_left(self.sweeps.get(each.sweep), {seed for seed, _ in unread}))
            readings += len(unread)
        own = filter(None, [search, *(self.sweeps.get(each.sweep) for each in finals)])
        return CellProgress(
            cell.method,
            cell.pack,
            cell.shot,
            best,
            is_running=any(sweep.running for sweep in own),
            has_failed=bool(cell.failure),
            search=searching,
            final_runs=Left(sum(t.trials for t in training), sum(t.share for t in training)),
            readings=readings,
        )


def _left(sweep: Sweep | None, numbers: Iterable[int]) -> Left:
    shares = []
    for number in numbers:
        if sweep is None or number >= len(sweep.trials):
            shares.append(1.0)
        elif (trial := sweep.trials[number]).state == "unfinished":
            shares.append(1 - sweep.running.get(number, trial.episodes) / trial.budget)
    return Left(len(shares), sum(shares))


class Progress(NamedTuple):
    """What a display is sent, which is far smaller than the state."""

    name: str
    trials: int  # for each cell
    cells: list[CellProgress]
    workers: int | None  # None until Ray has been asked
    seconds: float  # of one worker's time that is left, by an estimate made at the start

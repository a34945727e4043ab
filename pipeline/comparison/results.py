"""A comparison's table, as numbers."""

import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ..training.scores import TestScore
from .records import Cell, ComparisonRecord

if TYPE_CHECKING:
    from .ranking import Accuracies


class Column(NamedTuple):
    trained_on: str
    pack: str
    shot: int

    @property
    def data(self) -> str:
        return self.pack if self.pack == self.trained_on else f"{self.trained_on} → {self.pack}"

    def __str__(self) -> str:
        return f"{self.data}, {self.shot}-shot"


class Seeds(NamedTuple):
    """One set of settings on one pack's test classes."""

    readings: list[TestScore]
    failures: list[str]
    is_whole: bool  # every seed has its reading

    @property
    def accuracies(self) -> list[float]:
        return [reading.score.accuracy for reading in self.readings]

    def by_class(self) -> "Accuracies":
        import numpy as np  # late, so that `status` is quick

        return np.array([reading.by_class for reading in self.readings])

    @property
    def mean(self) -> float | None:
        """Return the mean if every seed has a score. Leaving out failed seeds would flatter it."""
        return statistics.fmean(self.accuracies) if self.is_whole else None

    @property
    def sd(self) -> float | None:
        return statistics.stdev(self.accuracies) if self.is_whole and self.readings[1:] else None


@dataclass
class Entry:
    cell: Cell
    column: Column
    tuned: Seeds
    untuned: Seeds
    is_best: bool = False  # it has its column's highest mean
    among_best: bool = False  # it is the best, or cannot be told from it

    @property
    def is_transductive(self) -> bool:
        readings = (*self.tuned.readings, *self.untuned.readings)
        return any(reading.score.transductive for reading in readings)


def columns(record: ComparisonRecord) -> list[Column]:
    """List the table's columns: each pack and shot, and then each transfer."""
    own = [Column(cell.pack, cell.pack, cell.shot) for cell in record.cells]
    pairs = record.transfer
    crossed = [Column(a, b, column.shot) for a, b in pairs for column in own if column.pack == a]
    return list(dict.fromkeys(own + crossed))


def entries(record: ComparisonRecord) -> list[Entry]:
    """List the table's entries by column. None is marked best while its column lacks a score."""
    found, all_columns = [], columns(record)
    for column in all_columns:
        own = [
            Entry(
                cell,
                column,
                _seeds(record, cell, column.pack, tuned=True),
                _seeds(record, cell, column.pack, tuned=False),
            )
            for cell in record.cells
            if (cell.pack, cell.shot) == (column.trained_on, column.shot)
        ]
        if all(entry.tuned.is_whole or entry.tuned.failures for entry in own):
            _mark_best([entry for entry in own if entry.tuned.is_whole], len(all_columns))
        found += own
    return found


def _seeds(record: ComparisonRecord, cell: Cell, pack: str, tuned: bool) -> Seeds:
    if cell.choice is None:
        return Seeds([], [cell.failure] if cell.failure else [], False)
    runs = record.final_runs(cell, tuned=tuned)
    keys = [record.reading_key(runs, seed, pack) for seed in range(record.seeds)]
    readings = [record.readings[key] for key in keys if key in record.readings]
    failures = [record.failures[key] for key in keys if key in record.failures]
    return Seeds(readings, failures, len(readings) == len(keys))


def _mark_best(column: list[Entry], columns: int) -> None:
    from .ranking import among_best  # late, so that `status` is quick

    methods = [entry.tuned.by_class() for entry in column]
    best = max(range(len(column)), key=lambda place: column[place].tuned.mean or 0, default=0)
    for entry, is_among in zip(column, among_best(methods, best, columns), strict=True):
        entry.is_best, entry.among_best = entry.tuned.mean == column[best].tuned.mean, is_among


def other_readings(record: ComparisonRecord) -> int:
    """Count the test scores of earlier launches, for settings or cells that the table lacks."""
    shown = {
        record.reading_key(runs, seed, pack)
        for cell in record.cells
        for runs in record.distinct_final_runs(cell)
        for seed in range(record.seeds)
        for pack in record.tested_on(cell)
    }
    return len(record.readings.keys() - shown)

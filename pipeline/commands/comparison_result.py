"""The result that `compare` and `status` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rich.console import RenderableType

from ...models.settings import Value
from ..comparison.records import ComparisonRecord, ComparisonState
from ..comparison.results import Entry, entries
from ..comparison.stored import REPEAT_FILE
from .result import Result


@dataclass(frozen=True)
class CellSummary:
    method: str
    pack: str  # the pack that it was tested on
    trained_on: str  # the pack that it was trained on
    shot: int
    trials: int  # the trials of its search
    test_accuracies: list[float]  # one for each seed
    mean: float | None  # their mean, or null if a seed is missing
    sd: float | None  # their standard deviation
    untuned: float | None  # the mean with the method's defaults
    among_best: bool  # whether the table shows it in bold
    val_accuracy: float | None
    settings: dict[str, Value] | None  # the settings that its search chose
    pretrained: str | None
    sweep: str  # the name of its search
    digest: str
    reason: str | None  # why it failed

    @classmethod
    def of(cls, record: ComparisonRecord, entry: Entry) -> Self:
        cell, column, choice = entry.cell, entry.column, entry.cell.choice
        return cls(
            method=cell.method,
            pack=column.pack,
            trained_on=column.trained_on,
            shot=column.shot,
            trials=record.trials,
            test_accuracies=entry.tuned.accuracies,
            mean=entry.tuned.mean,
            sd=entry.tuned.sd,
            untuned=entry.untuned.mean,
            among_best=entry.among_best,
            val_accuracy=choice.val_accuracies[choice.trial] if choice else None,
            settings=choice.tuned if choice else None,
            pretrained=cell.pretrained,
            sweep=record.search(cell),
            digest=record.packs[column.pack].digest,
            reason=next(iter(entry.tuned.failures + entry.untuned.failures), None),
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class ComparisonResult(Result):
    name: str
    live: bool  # whether it is running
    remaining: int  # the trials, final runs and test scores still to do
    storage: str | None  # its shared storage
    cells: list[CellSummary]  # one for each method, pack and shot
    report: str | None  # the page's path, or null from `status`
    repeat: str | None  # the path of repeat.yaml, or null from `status`
    files: list[str]  # the other files written

    @classmethod
    def of(
        cls, state: ComparisonState, text: Sequence[RenderableType], files: Sequence[Path] = ()
    ) -> Self:
        """The last of `files` is the page."""
        return cls(
            name=state.name,
            live=state.driver is not None,
            remaining=state.remaining,
            storage=state.record.storage,
            cells=[CellSummary.of(state.record, entry) for entry in entries(state.record)],
            report=str(files[-1]) if files else None,
            repeat=str(files[-1].with_name(REPEAT_FILE)) if files else None,
            files=list(map(str, files[:-1])),
            _text=text,
        )

    def _rows(self) -> list[dict[str, Any]]:
        return self.to_dict()["cells"]

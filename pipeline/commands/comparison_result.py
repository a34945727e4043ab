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
    pack: str  # that it was tested on
    trained_on: str
    shot: int
    trials: int
    test_accuracies: list[float]
    mean: float | None
    sd: float | None
    untuned: float | None
    among_best: bool
    val_accuracy: float | None
    settings: dict[str, Value] | None
    pretrained: str | None
    sweep: str
    digest: str
    reason: str | None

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
    live: bool
    remaining: int  # trials, final runs and test scores
    storage: str | None
    cells: list[CellSummary]
    # `status` writes no files.
    report: str | None
    repeat: str | None
    files: list[str]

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

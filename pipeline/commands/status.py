"""`status`, and the results that it shares with `sweep` and `compare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from rich.console import RenderableType

from ...models.errors import InputError
from ...models.settings import Value
from ..comparison.records import ComparisonRecord, ComparisonState
from ..comparison.results import Entry, entries
from ..comparison.stored import REPEAT_FILE, comparison_names, find_comparison
from ..reporting.comparison_table import comparisons_table, describe_comparison
from ..reporting.status import describe_activity, describe_sweep, describe_trial, sweeps_table
from ..reporting.tables import pretrained_note
from ..search.lookup import read_sweep_or_local_copy, sweep_names
from ..search.records import State, Sweep, TrialRecord
from ..training.scores import scope_notes
from ..workspace import Workspace
from . import options as opt
from .arguments import location_text, public
from .options import Option
from .result import Result


@dataclass(frozen=True)
class CellSummary:
    method: str
    row: str  # its name in the table, which tells apart two listings of one method
    pack: str  # the pack that it was tested on
    trained_on: str  # the pack that it was trained on
    shot: int
    trials: int  # the trials of its search
    test_accuracies: list[float]  # one for each seed
    mean: float | None  # their mean, or null if a seed is missing
    sd: float | None  # their standard deviation
    untuned: float | None  # the mean with the method's defaults
    is_best: bool  # whether it has its column's highest mean, which the table shows in bold
    among_best: bool  # whether it is the best, or cannot be told from it
    transductive: bool  # whether a query's score depended on the other queries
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
            row=cell.row,
            pack=column.pack,
            trained_on=column.trained_on,
            shot=column.shot,
            trials=record.trials,
            test_accuracies=entry.tuned.accuracies,
            mean=entry.tuned.mean,
            sd=entry.tuned.sd,
            untuned=entry.untuned.mean,
            is_best=entry.is_best,
            among_best=entry.among_best,
            transductive=entry.is_transductive,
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
        """Make a comparison's result. The last of `files` is its page."""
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


@dataclass(frozen=True)
class TrialSummary:
    number: int
    state: State
    params: dict[str, Value]  # its settings
    pretrained: str | None
    val_accuracy: float | None  # its best score so far
    interval: list[float] | None
    ci95: float | None
    grouped: bool | None
    episodes_trained: int
    running: bool
    paused: bool  # it was stopped with its checkpoint kept, and may go on if the sweep does
    reason: str | None  # why it was pruned or failed
    traceback: str | None

    @classmethod
    def of(cls, sweep: Sweep, trial: TrialRecord) -> Self:
        score = trial.score
        return cls(
            number=trial.number,
            state=trial.state,
            params=trial.params,
            pretrained=trial.pretrained,
            val_accuracy=score.accuracy if score else None,
            interval=score.interval if score else None,
            ci95=score.ci95 if score else None,
            grouped=score.grouped if score else None,
            episodes_trained=sweep.running.get(trial.number, trial.episodes),
            running=trial.number in sweep.running,
            paused=trial.paused,
            reason=trial.reason,
            traceback=trial.traceback,
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class SweepResult(Result):
    name: str
    digest: str
    live: bool | None  # whether it is running, or null if its storage is out of reach
    target: int  # the number of trials asked for
    storage: str | None  # its shared storage
    trials: list[TrialSummary]
    best: int | None  # the number of the best complete trial

    @classmethod
    def of(cls, sweep: Sweep, text: Sequence[RenderableType]) -> Self:
        return cls(
            name=sweep.name,
            digest=sweep.record.pack_digest,
            live=None if sweep.is_storage_unreachable else sweep.driver is not None,
            target=sweep.record.target,
            storage=sweep.record.storage,
            trials=[TrialSummary.of(sweep, trial) for trial in sweep.trials],
            best=sweep.best.number if sweep.best else None,
            _text=text,
        )

    def _rows(self) -> list[dict[str, Any]]:
        """Give each setting a column, under `params.KEY` if a field already has its name."""
        rows = []
        for trial in self.to_dict()["trials"]:
            params = trial.pop("params")
            rows.append(trial | {f"params.{k}" if k in trial else k: v for k, v in params.items()})
        return rows


@dataclass(frozen=True, kw_only=True, repr=False)
class SweepsResult(Result):
    sweeps: list[SweepResult]
    comparisons: list[ComparisonResult]
    unreadable: dict[str, str]  # the names of any that cannot be read, with the reasons

    def _rows(self) -> list[dict[str, Any]]:
        return [sweep._scalars() for sweep in self.sweeps]


@public
def status(
    name: Annotated[
        str | None, Option("A sweep or a comparison. Without one, all are listed.")
    ] = None,
    *,
    trial: Annotated[
        int | None, Option("Show one trial: its settings, scores and traceback.", "N", min=0)
    ] = None,
    storage: opt.Storage = None,
    workspace: opt.Workspace = None,
) -> SweepResult | ComparisonResult | SweepsResult:
    """Show a sweep's trials or a comparison's cells, while it runs or afterwards."""
    work_dir, root = Workspace.at(workspace), location_text(storage)
    if name is None:
        if trial is not None:
            raise InputError(
                "--trial needs the sweep's name, as in `fewsweep status NAME --trial 3`."
            )
        return _list_all(work_dir, root)
    if state := find_comparison(work_dir, name, root):
        if trial is not None:
            first = state.record.search(state.record.cells[0])
            raise InputError(
                f"{name!r} is a comparison. --trial needs one of its sweeps, such as {first}."
            )
        return ComparisonResult.of(state, describe_comparison(work_dir, state))
    sweep = read_sweep_or_local_copy(work_dir, name, root)
    if trial is not None:
        return SweepResult.of(sweep, describe_trial(work_dir, sweep, trial))
    return SweepResult.of(
        sweep, [*describe_sweep(work_dir, sweep), *describe_activity(work_dir, sweep)]
    )


def _list_all(workspace: Workspace, storage: str | None) -> SweepsResult:
    sweeps, unreadable = [], {}
    states: list[ComparisonState] = []
    for each in sweep_names(workspace, storage):
        try:
            sweeps.append(read_sweep_or_local_copy(workspace, each, storage))
        except InputError as error:
            unreadable[each] = str(error)
    for each in comparison_names(workspace, storage):
        try:
            states += filter(None, [find_comparison(workspace, each, storage)])
        except InputError as error:
            unreadable[each] = str(error)
    # A comparison has dozens of sweeps, and stands for them.
    alone = [each for each in sweeps if each.record.comparison not in {s.name for s in states}]
    listed: list[RenderableType] = [sweeps_table(alone)] if alone else []
    listed += [comparisons_table(states)] if states else []
    if not listed and not unreadable:
        listed = [f"There are no sweeps in {storage or workspace.root}."]
    note = scope_notes(each.best.score for each in alone if each.best)
    note += pretrained_note(each.best.pretrained for each in alone if each.best)
    return SweepsResult(
        sweeps=[SweepResult.of(each, describe_sweep(workspace, each)) for each in sweeps],
        comparisons=[ComparisonResult.of(s, describe_comparison(workspace, s)) for s in states],
        unreadable=unreadable,
        _text=[*listed, *note, *unreadable.values()],
    )

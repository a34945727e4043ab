"""`ablate`, and its table."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Unpack

from rich.text import Text

from ...models.errors import InputError
from ...models.settings import Value
from ..comparison.ablation import Ablation, AblationRow, mean_accuracy, run_ablation
from ..data.destinations import Destination
from ..data.progress import ProgressCallback
from ..reporting.progress import progress_bars
from ..reporting.report.drawing import PAGE, part_patterns, report_files
from ..reporting.report.model_figures import trial_model
from ..reporting.report.parts import Chapter, Section, Table
from ..reporting.status import method_of
from ..reporting.tables import counted, pretrained_note, printable, settings_text, table
from ..search.lookup import read_sweep
from ..search.records import Sweep, TrialRecord
from ..search.resources import ClusterOptions
from ..search.retrieval import sweep_pack
from ..search.worker import local_device
from ..training.evaluation import read_test_classes
from ..training.scores import TestScore, best_evaluation
from ..workspace import MAX_SEEDS, Workspace, local_path
from . import options as opt
from .arguments import location_text, public
from .options import Option
from .result import Result
from .sweep import cluster_options, run_driver


@dataclass(frozen=True, kw_only=True, repr=False)
class AblateResult(Result):
    name: str
    trial: int  # the sweep's winner
    split: str  # that was scored: val or test
    seeds: int
    accuracy: float  # the winner's, as the mean over the new seeds
    rows: list[AblationRow]
    unchanged: list[str]  # the searched keys that are at their defaults already
    files: list[str]

    def _rows(self) -> list[dict[str, Any]]:
        return self.to_dict()["rows"]


@public
def ablate(
    name: Annotated[str, Option("The sweep.")],
    *,
    out: opt.Out,
    seeds: Annotated[int, Option("New seeds for each row.", "N", min=1, max=MAX_SEEDS)] = 3,
    test: Annotated[
        bool, Option("Score the test classes, and not the validation classes.")
    ] = False,
    pack: Annotated[
        opt.Location | None, Option("The sweep's pack, if it has moved.", "PACK")
    ] = None,
    workspace: opt.Workspace = None,
    **options: Unpack[opt.Cluster],
) -> AblateResult:
    """Measure what each searched setting of a sweep's winner is worth, and write the table.

    Each is put back to its default in turn, and trained under new seeds. The same command resumes.
    """
    work_dir, folder = Workspace.at(workspace), local_path(Path(out))
    sweep = read_sweep(work_dir, name, location_text(options["storage"]))
    destination = Destination(folder, "ablate", [PAGE, *part_patterns("", ["ablation"])])
    work = partial(
        _drive, work_dir, sweep, location_text(pack), seeds, test, cluster_options(options)
    )
    with progress_bars() as progress:
        ablation = run_driver(work, lambda _: None, progress)
    shown = _table(ablation, test)
    files = report_files(name, [Chapter("", name, [Section("Ablation", [shown])])])
    destination.replace(files)
    printed = table(
        {heading: "left" if heading == "Setting" else "right" for heading in shown.headings}
    )
    for row in shown.cells:
        printed.add_row(*(Text(printable(cell)) for cell in row))
    return AblateResult(
        name=name,
        trial=ablation.winner.number,
        split="test" if test else "val",
        seeds=seeds,
        accuracy=mean_accuracy(ablation.scores),
        rows=ablation.rows,
        unchanged=ablation.unchanged,
        files=[str(folder / file) for file in files],
        _text=[printed, *shown.notes, f"The page, with its files, is {folder / PAGE}"],
    )


def _drive(
    workspace: Workspace,
    sweep: Sweep,
    moved: str | None,
    seeds: int,
    test: bool,
    cluster: ClusterOptions,
    show: Callable[[None], None],
    progress: ProgressCallback,
) -> Ablation:
    digest = sweep.record.pack_digest
    location, pack = sweep_pack(workspace, sweep, moved)
    pack = pack.grouped_as(sweep.record.grouping)
    if test and not pack.manifest.splits["test"].classes:
        raise InputError(f"The pack {location} has no test classes. Leave out --test.")

    def score(runs: Sweep, trial: TrialRecord) -> TestScore:
        if not test:
            best = best_evaluation(trial.history)
            return TestScore(score=best.score, by_class=best.by_class, seconds=0)
        workspace.note_test_score(digest, "ablate")
        return read_test_classes(
            trial_model(workspace, runs, trial, local_device(cluster)), pack, workspace.cache
        )

    return run_ablation(workspace, sweep, location, pack, seeds, cluster, score, progress)


def _table(ablation: Ablation, test: bool) -> Table:
    winner, scores = ablation.winner, ablation.scores
    rows = [
        {"Setting": f"The winner, {method_of(winner)}", "Accuracy": _points(mean_accuracy(scores))}
    ]
    for row in ablation.rows:
        default = (
            "its default"
            if row.default is None
            else settings_text({row.key: row.default}).partition("=")[2]
        )
        limits = "–" if row.low is None else f"{_points(row.low)} to {_points(row.high)}"
        rows.append(
            {
                "Setting": f"{settings_text({row.key: row.value})} → {default}",
                "Accuracy": _points(row.accuracy),
                "Points lost": _points(row.loss),
                "95% interval": limits,
            }
        )
    notes = [
        f"Accuracy on the {'test' if test else 'validation'} classes in percent "
        f"({scores[0].score.task}), as the mean over {counted(len(scores), 'new seed')}. Each row "
        f"puts one setting of trial {winner.number} back to its default. An interval is over seeds "
        "and classes, and one that includes 0 shows no sure effect.",
        *(f"{row.key} has no score. {row.failure}" for row in ablation.rows if row.failure),
        *pretrained_note([winner.pretrained]),
    ]
    if not test:
        notes[0] += " These classes also chose the winner, so the losses run a little high."
    if ablation.unchanged:
        notes.insert(1, f"At their defaults already: {', '.join(ablation.unchanged)}.")
    records: list[dict[str, Value | None]] = list(map(asdict, ablation.rows))
    return Table("ablation", "What each setting is worth", rows, records, notes)


def _points(accuracy: float | None) -> str:
    return "–" if accuracy is None else f"{accuracy * 100:.1f}"

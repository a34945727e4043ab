"""`report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...models.errors import InputError
from ..data.transfer import open_pack
from ..reporting.progress import progress_bars
from ..search.lookup import read_sweep
from ..workspace import Workspace, local_path
from .arguments import Location, as_texts, location_text, public
from .result import Result


@dataclass(frozen=True)
class ReportedScore:
    """One reading of the test classes."""

    sweep: str
    trial: int
    method: str
    pretrained: str | None
    accuracy: float
    ci95: float
    way: int
    shot: int
    queries: int
    episodes: int
    transductive: bool
    digest: str


@dataclass(frozen=True, kw_only=True, repr=False)
class ReportResult(Result):
    report: str  # the page
    files: list[str]
    test: list[ReportedScore]

    def _rows(self) -> list[dict[str, Any]]:
        return self.to_dict()["test"]


@public
def report(
    *names: str | Sequence[str],
    out: Location,
    test: bool | None = None,
    pack: Location | Sequence[Location] | None = None,
    storage: Location | None = None,
    workspace: Location | None = None,
) -> ReportResult:
    """Write a page about sweeps, with its figures and tables as files for a paper.

    Args:
        names: One sweep, or several.
        out: The folder to write.
        test: Score each method's best trial on the test classes. By default, for several sweeps.
        pack: A sweep's pack, or a list of them, if they have moved.
        storage: A shared path or an S3 URI, if the workspace does not know the sweeps.
        workspace: The default is $FEWSWEEP_WORKSPACE or ./fewsweep-workspace.
    """
    work_dir, folder = Workspace.at(workspace), local_path(Path(out))
    root = location_text(storage)
    sweeps = [read_sweep(work_dir, name, root) for name in dict.fromkeys(as_texts(names))]
    if not sweeps:
        raise InputError("Name at least one sweep to report on.")
    # Imported late, so that a wrong name is refused at once.
    from ..reporting.report.writing import write_report
    from ..training.process import tune_process_if_dedicated

    tune_process_if_dedicated()
    moved = [open_pack(each, work_dir.cache) for each in as_texts([pack or []])]
    test = len(sweeps) > 1 if test is None else test
    with progress_bars() as progress:
        written = write_report(work_dir, sweeps, folder, moved, test, progress)
    scores = [
        ReportedScore(
            sweep=each.sweep.name,
            trial=each.trial.number,
            method=each.trial.method,
            pretrained=each.trial.pretrained,
            **each.test.model_dump(),
            digest=each.pack.manifest.digest,
        )
        for each in written.results
    ]
    text = [
        f"The report is {written.page}",
        "Its figures and tables are files beside it."
        + ("" if test else " It did not read the test classes; --test does."),
    ]
    files = list(map(str, written.files))
    return ReportResult(report=str(written.page), files=files, test=scores, _text=text)

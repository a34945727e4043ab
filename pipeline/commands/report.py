"""`report`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ...models.errors import InputError
from ..data.transfer import open_pack
from ..reporting.progress import progress_bars
from ..search.lookup import read_sweep
from ..workspace import Workspace, local_path
from . import options as opt
from .arguments import as_texts, location_text, public
from .options import Option
from .result import Result


@dataclass(frozen=True)
class ReportedScore:
    """One reading of the test classes."""

    sweep: str
    trial: int
    method: str
    pretrained: str | None
    accuracy: float
    interval: list[float]
    ci95: float
    grouped: bool
    way: int
    shot: int
    queries: int
    episodes: int
    transductive: bool
    digest: str


@dataclass(frozen=True, kw_only=True, repr=False)
class ReportResult(Result):
    report: str  # the page's path
    files: list[str]  # the other files written
    test: list[ReportedScore]  # every score on the test classes

    def _rows(self) -> list[dict[str, Any]]:
        return self.to_dict()["test"]


@public
def report(
    *names: Annotated[opt.Locations, Option("One sweep, or several.", "NAME")],
    out: opt.Out,
    test: Annotated[
        bool | None,
        Option(
            "Score each method's best trial on the test classes. By default, for several sweeps."
        ),
    ] = None,
    pack: Annotated[
        opt.Locations | None, Option("A sweep's pack, if it has moved. It can be repeated.", "PACK")
    ] = None,
    storage: opt.Storage = None,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
) -> ReportResult:
    """Write a page about sweeps, with its figures and tables as files for a paper."""
    work_dir, folder = Workspace.at(workspace), local_path(Path(out))
    root = location_text(storage)
    sweeps = [read_sweep(work_dir, name, root) for name in dict.fromkeys(as_texts(names))]
    if not sweeps:
        raise InputError("Name at least one sweep to report on.")
    # Imported late, so that a wrong name is refused at once.
    from ...models.devices import choose_device
    from ..reporting.report.writing import write_report
    from ..training.process import tune_process_if_dedicated

    tune_process_if_dedicated()
    moved = [open_pack(each, work_dir.cache) for each in as_texts([pack or []])]
    test = len(sweeps) > 1 if test is None else test
    with progress_bars() as progress:
        written = write_report(
            work_dir, sweeps, folder, moved, test, choose_device(device), progress
        )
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

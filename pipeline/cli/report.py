"""`report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..workspace import DEFAULT_WORKSPACE, Workspace, local_path
from . import options as opt
from .output import errors, show


def report(
    names: Annotated[list[str], Argument(metavar="NAME...", help="One sweep, or several.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    test: Annotated[
        bool | None,
        Option(
            help="Score each method's best trial on the test classes.",
            show_default="for several sweeps",
        ),
    ] = None,
    packs: Annotated[
        list[str] | None,
        Option("--pack", metavar="PACK", help="A sweep's pack, if it has moved. Repeatable."),
    ] = None,
    storage: opt.Storage = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Write a page about sweeps, with its figures and tables as files for a paper."""
    from ..search.stored import read_sweep

    home, folder = Workspace(workspace), local_path(out)
    sweeps = [read_sweep(home, name, storage) for name in dict.fromkeys(names)]

    from ..data.transfer import open_pack
    from ..reporting.documents import report_document
    from ..reporting.progress import progress_bars
    from ..reporting.report.writing import write_report
    from ..training.runtime import tune_process

    tune_process()
    moved = [open_pack(pack, home.cache) for pack in packs or []]
    test = len(sweeps) > 1 if test is None else test
    with progress_bars(errors()) as progress:
        written = write_report(home, sweeps, folder, moved, test, progress)
    show(
        as_json,
        report_document(written),
        f"The report is {written.page}",
        "Its figures and tables are files beside it."
        + ("" if test else " It did not read the test classes; --test does."),
    )

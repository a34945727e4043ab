"""`ui` and `report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fewsweep

from ..workspace import DEFAULT_WORKSPACE
from . import options as opt
from .output import show


def ui(
    port: Annotated[int, Option(min=1, max=65535)] = 5000,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
) -> None:
    """Compare the trials in MLflow's UI, served on this machine only."""
    with fewsweep.ui(port=port, workspace=workspace) as served:
        first, *links = served.describe()
        print(f"{first}{' (Ctrl-C stops it)' * served.is_local}", *links, sep="\n", flush=True)
        served.wait()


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
    show(
        as_json,
        lambda: fewsweep.report(
            *names, out=out, test=test, pack=[*(packs or [])], storage=storage, workspace=workspace
        ),
    )

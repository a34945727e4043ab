"""`sweep`, `compare` and `status`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fewsweep

from ..workspace import DEFAULT_WORKSPACE
from . import options as opt
from .output import show

_AS_BEFORE = "the sweep's own, when it is resumed"


def sweep(
    name: Annotated[str, Option(help="Names the sweep and its MLflow experiment.")],
    space: Annotated[
        str | None,
        Argument(help="A YAML file, or a preset such as joint.", show_default=_AS_BEFORE),
    ] = None,
    pack: Annotated[
        str | None, Option("--pack", metavar="PACK", help=opt.PACK_HELP, show_default=_AS_BEFORE)
    ] = None,
    trials: opt.Trials = None,
    settings: opt.Set = None,
    start_from: opt.StartFrom = None,
    address: opt.Address = None,
    storage: opt.Storage = None,
    gpus_per_trial: opt.GpusPerTrial = None,
    cpus_per_trial: opt.CpusPerTrial = None,
    time_budget: opt.TimeBudget = None,
    keep: opt.Keep = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Search a space. The same command resumes a sweep, and more --trials extend it."""
    show(
        as_json,
        lambda: fewsweep.sweep(
            space,
            name=name,
            pack=pack,
            trials=trials,
            settings=opt.parse_settings(settings),
            start_from=start_from,
            address=address,
            storage=storage,
            gpus_per_trial=gpus_per_trial,
            cpus_per_trial=cpus_per_trial,
            time_budget=time_budget,
            keep=keep,
            workspace=workspace,
        ),
    )


def compare(
    file: Annotated[
        Path, Argument(help="YAML that lists packs and methods, or an earlier repeat.yaml.")
    ],
    name: Annotated[str, Option(help="Names the comparison and its MLflow experiment.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    address: opt.Address = None,
    storage: opt.Storage = None,
    gpus_per_trial: opt.GpusPerTrial = None,
    cpus_per_trial: opt.CpusPerTrial = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Tune several methods equally, and write a paper's main table. The same command resumes it."""
    show(
        as_json,
        lambda: fewsweep.compare(
            file,
            name=name,
            out=out,
            address=address,
            storage=storage,
            gpus_per_trial=gpus_per_trial,
            cpus_per_trial=cpus_per_trial,
            workspace=workspace,
        ),
    )


def status(
    name: Annotated[
        str | None, Argument(help="A sweep or a comparison. Without one, all are listed.")
    ] = None,
    trial: Annotated[
        int | None, Option(min=0, help="Show one trial: its settings, scores and traceback.")
    ] = None,
    storage: opt.Storage = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Show a sweep's trials or a comparison's cells, while it runs or afterwards."""
    show(as_json, lambda: fewsweep.status(name, trial=trial, storage=storage, workspace=workspace))

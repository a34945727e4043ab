"""`promote` and `rollback`."""

from typing import Annotated

from typer import Argument, Option

import fewsweep

from ..workspace import DEFAULT_WORKSPACE
from . import options as opt
from .output import show


def promote(
    name: Annotated[str, Argument(help="The sweep.")],
    model: opt.ModelName = None,
    force: opt.Force = False,
    seeds: opt.Seeds = None,
    pack: Annotated[str | None, Option(help="The sweep's pack, if it has moved.")] = None,
    storage: opt.Storage = None,
    address: opt.Address = None,
    gpus_per_trial: opt.GpusPerTrial = None,
    cpus_per_trial: opt.CpusPerTrial = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Make a sweep's best checkpoint the champion, if it beats the present one."""
    show(
        as_json,
        lambda: fewsweep.promote(
            name,
            model=model,
            force=force,
            seeds=seeds,
            pack=pack,
            storage=storage,
            address=address,
            gpus_per_trial=gpus_per_trial,
            cpus_per_trial=cpus_per_trial,
            workspace=workspace,
        ),
    )


def rollback(
    model: Annotated[str, Argument(metavar="MODEL_NAME", help="The registered model.")],
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Return to the champion before the present one."""
    show(as_json, lambda: fewsweep.rollback(model, workspace=workspace))

"""`methods`, `train` and `refit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fewsweep

from ..workspace import DEFAULT_WORKSPACE
from . import options as opt
from .output import show


def methods(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[METHOD]...", help="Methods, rows or files to show with their choices."),
    ] = None,
    size: opt.Size = 84,
    workspace: opt.UnusedWorkspace = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """List the methods and the papers' rows, with their settings and sizes."""
    show(as_json, lambda: fewsweep.methods(*(names or []), size=size, workspace=workspace))


def train(
    pack: opt.PackPath,
    out: Annotated[Path, Option(help="The model folder to write, or to resume.")],
    settings: opt.Set = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Train one model, without Ray or MLflow."""
    show(
        as_json,
        lambda: fewsweep.train(
            pack=pack, out=out, settings=opt.parse_settings(settings), workspace=workspace
        ),
    )


def refit(
    model: opt.ModelReference,
    pack: opt.PackPath,
    out: Annotated[Path, Option(help="The model folder to write.")],
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Train a model's settings again, on all of a pack's classes."""
    show(as_json, lambda: fewsweep.refit(model, pack=pack, out=out, workspace=workspace))

"""`predict` and `export`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fewsweep

from ...models.errors import InputError
from ..workspace import DEFAULT_WORKSPACE
from . import options as opt
from .output import show


def predict(
    model: opt.ModelOrGallery,
    queries: Annotated[
        list[Path], Argument(metavar="QUERY...", help="Images, or folders of them.")
    ],
    support: Annotated[
        Path | None,
        Option(help="For a model: a folder with a subfolder of examples for each class."),
    ] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="List this many of the best classes.")
    ] = None,
    keep_known: opt.KeepKnown = None,
    html: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also write a page of each query beside its nearest examples."),
    ] = None,
    as_csv: Annotated[
        bool, Option("--csv", help="Print CSV, with every class's probability.")
    ] = False,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Label images, from a gallery or from a model and its examples."""
    from ..reporting.predictions import write_csv, write_json, write_table

    if as_csv and as_json:
        raise InputError("Give --csv or --json, and not both.")
    result = fewsweep.predict(
        model,
        *queries,
        support=support,
        top=top or (1 if as_json else None),  # JSON has every field, so it needs their notes
        keep_known=keep_known,
        html=html,
        stream=True,
        workspace=workspace,
    )
    if as_json:
        write_json(result.predictions, result.unreadable, sys.stdout)
    else:
        (write_csv if as_csv else write_table)(result.predictions, result.columns, sys.stdout)
    if html:
        print(f"Wrote {html}", file=sys.stderr)


def export(
    model: opt.ModelOrGallery,
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder to write.")],
    pictures: Annotated[
        bool, Option("--pictures", help="Include a thumbnail of each of a gallery's examples.")
    ] = False,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Write a model or a gallery as a folder that MLflow loads and serves without fewsweep."""
    show(as_json, lambda: fewsweep.export(model, folder, pictures=pictures, workspace=workspace))

"""`pack` and `inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fewsweep

from ..workspace import DEFAULT_WORKSPACE
from . import options as opt
from .output import show


def pack(
    images: opt.Images,
    folder: Annotated[Path, Argument(metavar="PACK", help="The folder to write.")],
    size: opt.Size = 84,
    splits: opt.Splits = None,
    crop: opt.Crop = False,
    seed: opt.SplitSeed = 0,
    skip_bad: opt.SkipBad = False,
    labels: opt.Labels = None,
    label_column: opt.LabelColumn = None,
    depth: opt.Depth = None,
    exclude: opt.Exclude = None,
    fixes: opt.Fixes = None,
    workspace: opt.UnusedWorkspace = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Decode images once, into Arrow shards of images and episodes."""
    show(
        as_json,
        lambda: fewsweep.pack(
            images,
            folder,
            size=size,
            splits=splits,
            crop=crop,
            seed=seed,
            skip_bad=skip_bad,
            labels=labels,
            label_column=label_column,
            depth=depth,
            exclude=exclude,
            fixes=fixes,
            workspace=workspace,
        ),
    )


def inspect(
    images: opt.Images,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    encoder: Annotated[
        str | None,
        Option(metavar="NAME", help="A pretrained encoder.", show_default="DINOv2-small"),
    ] = None,
    model: Annotated[
        str | None,
        Option("--model", metavar="MODEL", help="A model of yours, in place of the encoder."),
    ] = None,
    size: Annotated[
        int | None, Option(help=opt.SIZE_HELP, show_default="224, or the model's")
    ] = None,
    splits: opt.Splits = None,
    crop: opt.Crop = False,
    seed: opt.SplitSeed = 0,
    skip_bad: opt.SkipBad = False,
    labels: opt.Labels = None,
    label_column: opt.LabelColumn = None,
    depth: opt.Depth = None,
    exclude: opt.Exclude = None,
    fixes: opt.Fixes = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Find wrong labels and near-copies. It changes none of your files."""
    show(
        as_json,
        lambda: fewsweep.inspect(
            images,
            out=out,
            encoder=encoder,
            model=model,
            size=size,
            splits=splits,
            crop=crop,
            seed=seed,
            skip_bad=skip_bad,
            labels=labels,
            label_column=label_column,
            depth=depth,
            exclude=exclude,
            fixes=fixes,
            workspace=workspace,
        ),
    )

"""`pack`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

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
            workspace=workspace,
        ),
    )

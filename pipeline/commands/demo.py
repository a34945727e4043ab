"""`demo`: `run` on images that fewsweep draws itself."""

import tempfile
from pathlib import Path
from typing import Annotated

from ...models.files import write_whole
from ...search_spaces.reader import read_space
from ..data.demo_images import draw_species
from ..data.destinations import Destination
from ..reporting.console import progress_console, say
from ..reporting.progress import progress_bars
from ..training.settings import overridden
from ..workspace import Workspace
from . import options as opt
from .arguments import public, read_settings
from .options import Option
from .run import RunResult, run

_SPACE, _SIZE = "joint", 32
_SETTINGS = {"images": 6400, "train_queries": 3, "queries": 5, "val_episodes": 200}
_EXAMPLE_CLASSES = 5


@public
def demo(
    *,
    trials: Annotated[int, Option("Trials in all, with those already run.", "N", min=1)] = 8,
    settings: opt.Settings = None,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
) -> RunResult:
    """`run` on birds that fewsweep draws itself. It needs no download.

    The workspace's `demo` folder then has the `images`, and `support` and `queries` for `predict`.
    """
    work_dir, given = Workspace.at(workspace), overridden(_SETTINGS, read_settings(settings))
    read_space(_SPACE, given)  # so that a bad setting is refused before anything is drawn
    say(
        progress_console(),
        "This demo draws its own images: made-up species that differ in small markings. "
        "Its accuracies say nothing about real photographs.",
    )
    images = work_dir.demo / "images"
    with progress_bars() as progress, tempfile.TemporaryDirectory() as scratch:
        draw_species(Path(scratch), progress=progress)
        drawn = {str(p.relative_to(scratch)): p.read_bytes() for p in Path(scratch).glob("*/*")}
    Destination(images, "demo", ()).write(drawn)
    result = run(
        images,
        space=_SPACE,
        name="demo",
        trials=trials,
        settings=given,
        size=_SIZE,
        address="local",  # whatever $RAY_ADDRESS says
        device=device,
        workspace=work_dir.root,
    )
    _copy_examples(images, result.pack.splits["test"][:_EXAMPLE_CLASSES])
    return result


def _copy_examples(images: Path, classes: list[str]) -> None:
    """Copy an example and a query of each class beside `images`, unless a file is there."""
    support, queries = images.with_name("support"), images.with_name("queries")
    for species in classes:
        example, query, *_ = sorted((images / species).glob("[0-9][0-9].png"))
        copies = {support / species / example.name: example, queries / f"{species}.png": query}
        write_whole({copy: file.read_bytes() for copy, file in copies.items() if not copy.exists()})

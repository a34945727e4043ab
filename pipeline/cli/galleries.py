"""`gallery build`, `add`, `remove` and `check`. Changing one does not load all of it."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import fewsweep

from ..workspace import DEFAULT_WORKSPACE, local_path
from . import options as opt
from .output import show

_Gallery = Annotated[Path, Argument(metavar="GALLERY", help="The gallery's folder.")]
_Examples = Annotated[
    Path,
    Argument(
        metavar="EXAMPLES",
        help="A folder of class folders, any other layout that `pack` reads, or a gallery.",
    ),
]


def build(
    model: opt.ModelReference,
    examples: _Examples,
    gallery: _Gallery,
    pack: Annotated[
        str | None, Option(help="Calibrate the model on this pack's validation classes.")
    ] = None,
    labels: opt.Labels = None,
    label_column: opt.LabelColumn = None,
    depth: opt.Depth = None,
    exclude: opt.Exclude = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Encode examples into a gallery. One that exists keeps its own, and takes the model."""
    from ..commands import gallery as commands

    layout = (labels, label_column, depth, exclude)
    show(as_json, lambda: commands.build(model, examples, gallery, pack, workspace, layout))


def add(
    gallery: _Gallery,
    examples: _Examples,
    labels: opt.Labels = None,
    label_column: opt.LabelColumn = None,
    depth: opt.Depth = None,
    exclude: opt.Exclude = None,
    workspace: opt.UnusedWorkspace = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Add classes, or examples to its classes."""
    from ...models.gallery import GalleryReader
    from ..commands import gallery as commands

    layout = (labels, label_column, depth, exclude)
    show(as_json, lambda: commands.add(GalleryReader(local_path(gallery)), examples, layout))


def remove(
    gallery: _Gallery,
    classes: Annotated[list[str], Argument(metavar="CLASS...", help="Their names.")],
    workspace: opt.UnusedWorkspace = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Remove classes, with their examples."""
    from ..commands import gallery as commands

    show(as_json, lambda: commands.remove(gallery, classes))


def check(
    gallery: _Gallery,
    queries: Annotated[
        Path | None, Option(help="Labelled photographs, in any layout that `pack` reads.")
    ] = None,
    keep_known: opt.KeepKnown = None,
    labels: opt.Labels = None,
    label_column: opt.LabelColumn = None,
    depth: opt.Depth = None,
    exclude: opt.Exclude = None,
    workspace: opt.UnusedWorkspace = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Score a gallery on labelled queries, or on its own examples, each left out in turn."""
    given: dict[str, Any] = {} if keep_known is None else {"keep_known": keep_known}
    given |= {"labels": labels, "label_column": label_column, "depth": depth, "exclude": exclude}
    show(as_json, lambda: fewsweep.Gallery.open(gallery).check(queries, **given))

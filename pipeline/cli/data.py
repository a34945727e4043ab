"""`pack`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ...models.errors import listing
from ..workspace import DEFAULT_WORKSPACE, local_path
from . import options as opt
from .output import errors, show

if TYPE_CHECKING:
    from rich.console import RenderableType

    from ..data.pack import Pack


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
    from ..data.packing import write_pack
    from ..data.plan import PackOptions, plan_pack
    from ..reporting.documents import pack_document
    from ..reporting.progress import progress_bars

    folder = local_path(folder)
    with progress_bars(errors()) as progress:
        plan = plan_pack(images, PackOptions(size, splits, crop, seed, skip_bad), progress)
        packed = write_pack(plan, folder, progress)
    show(as_json, pack_document(packed), *describe_pack(packed))


def describe_pack(packed: "Pack") -> list["RenderableType"]:
    from ..reporting.tables import pack_table

    manifest = packed.manifest
    parts: list[RenderableType] = [
        f"Pack {packed.folder}: {manifest.images:,} images of {manifest.classes} classes at "
        f"{manifest.size} px, digest {manifest.digest[:12]}",
        f"Layout: {manifest.layout}. Split: {manifest.split_origin.description}.",
        pack_table(manifest),
    ]
    if manifest.left_out:
        files = listing((f"{path} ({why})" for path, why in manifest.left_out.items()), 3)
        parts.append(f"Left out, and listed in the manifest: {files}")
    return parts

"""`pack`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ..workspace import DEFAULT_WORKSPACE, local_path
from . import options as opt
from .output import errors, show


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
    from ..data.archives import unpacked
    from ..data.packing import write_pack
    from ..data.plan import PackOptions, plan_pack
    from ..reporting.audit import describe_pack
    from ..reporting.documents import pack_document
    from ..reporting.progress import progress_bars

    folder = local_path(folder)
    with progress_bars(errors()) as progress, unpacked(images) as root:
        plan = plan_pack(root, PackOptions(size, splits, crop, seed, skip_bad), progress)
        packed = write_pack(plan, folder, progress)
    show(as_json, pack_document(packed), *describe_pack(packed))

"""Reading the images that a command is given, by the options of `pack`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..data.archives import unpacked, without_suffix
from ..data.plan import PackOptions, Plan, plan_pack
from ..data.progress import ProgressCallback
from ..data.sources.base import LabelOptions
from ..workspace import plain_name
from . import options as opt
from .arguments import as_texts, command_line, location_text


def source_name(images: opt.Location) -> str:
    """Name a sweep or a pack after its folder or archive."""
    return plain_name(without_suffix(Path(images).expanduser().resolve().name))


def label_options(layout: opt.Layout, images: Path | None = None) -> LabelOptions:
    files, excluded = (
        tuple(Path(path).expanduser() for path in as_texts([given or []]))
        for given in (layout["labels"], layout["exclude"])
    )
    command = tuple(command_line(without=("labels", "label_column", "depth")))
    return LabelOptions(files, layout["label_column"], layout["depth"], excluded, command, images)


@contextmanager
def planned(
    images: opt.Location, size: int, source: opt.Source, progress: ProgressCallback
) -> Iterator[Plan]:
    """Plan a pack of the images. An archive stays unpacked until the block ends."""
    path = Path(images).expanduser()
    options = PackOptions(
        size,
        location_text(source["splits"]),
        source["crop"],
        source["seed"],
        source["skip_bad"],
        label_options(source, path.parent if path.suffix.lower() == ".parquet" else path),
        Path(source["fixes"]).expanduser() if source["fixes"] else None,
    )
    with unpacked(path, progress) as root:
        yield plan_pack(root, options, progress)

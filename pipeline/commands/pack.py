"""`pack`, and reading the images that any command is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, Unpack

from ..data.archives import unpacked, without_suffix
from ..data.manifest import Audit, SplitOrigin
from ..data.names import Split
from ..data.pack import Pack
from ..data.packing import write_pack
from ..data.plan import PackOptions, Plan, plan_pack
from ..data.progress import ProgressCallback
from ..data.sources.base import LabelOptions
from ..data.splits import EarlierSplit
from ..reporting.audit import describe_pack
from ..reporting.progress import progress_bars
from ..workspace import local_path, plain_name
from . import options as opt
from .arguments import as_texts, command_line, location_text, public
from .options import Option
from .result import Result


def source_name(images: opt.Location) -> str:
    """Name a sweep or a pack after its folder or archive."""
    return plain_name(without_suffix(Path(images).expanduser().resolve().name))


def label_options(layout: opt.Layout, images: Path | None = None) -> LabelOptions:
    files, excluded = (
        tuple(Path(path).expanduser() for path in as_texts([given or []]))
        for given in (layout["labels"], layout["exclude"])
    )
    command = tuple(command_line(without=("labels", "label_column", "depth")))
    return LabelOptions(
        files,
        layout["label_column"],
        layout["depth"],
        excluded,
        command,
        images,
        layout["group_column"],
        no_groups=layout["no_groups"],
    )


@contextmanager
def planned(
    images: opt.Location,
    size: int,
    source: opt.Source,
    progress: ProgressCallback,
    earlier: EarlierSplit | None = None,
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
        yield plan_pack(root, options, progress, earlier)


@dataclass(frozen=True, kw_only=True, repr=False)
class PackResult(Result):
    """A pack. It can be given wherever a pack's path is asked for."""

    pack: str  # the folder
    images: int
    classes: int
    groups: int | None  # the number of groups of images that were taken together, if it has any
    digest: str
    splits: dict[Split, list[str]]  # each split's classes
    layout: str  # how the source was read
    split_origin: SplitOrigin  # where the split came from
    left_out: dict[str, str]  # each file that was not packed, with the reason
    counts: dict[Split, dict[str, int]]  # for each split, each class's number of images
    audit: Audit  # the faults that were found

    @classmethod
    def of(cls, pack: Pack) -> Self:
        manifest = pack.manifest
        splits = manifest.splits.items()
        return cls(
            pack=str(pack.folder),
            images=manifest.images,
            classes=manifest.classes,
            groups=manifest.groups,
            digest=manifest.digest,
            splits={name: split.classes for name, split in splits},
            layout=manifest.layout,
            split_origin=manifest.split_origin,
            left_out=manifest.left_out,
            counts={name: dict(zip(s.classes, s.counts, strict=True)) for name, s in splits},
            audit=manifest.audit,
            _text=describe_pack(pack),
        )

    def __fspath__(self) -> str:
        return self.pack

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {"class": name, "split": split, "images": count}
            for split, counts in self.counts.items()
            for name, count in counts.items()
        ]


@public
def pack(
    images: opt.Images,
    pack: Annotated[opt.Location, Option("The folder to write.")],
    *,
    size: opt.Size = 84,
    workspace: opt.UnusedWorkspace = None,
    **source: Unpack[opt.Source],
) -> PackResult:
    """Decode images once, into Arrow shards of images and episodes."""
    folder = local_path(Path(pack))
    with progress_bars() as progress, planned(images, size, source, progress) as plan:
        return PackResult.of(write_pack(plan, folder, progress))

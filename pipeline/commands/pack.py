"""`pack`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..data.manifest import Audit, SplitOrigin
from ..data.names import Split
from ..data.pack import Pack
from ..data.packing import write_pack
from ..data.plan import PackOptions
from ..reporting.audit import describe_pack
from ..reporting.progress import progress_bars
from ..workspace import local_path
from .arguments import Location, public
from .result import Result
from .source import Labels, SourceRequest


@dataclass(frozen=True, kw_only=True, repr=False)
class PackResult(Result):
    """A pack. It can be given wherever a pack's path is asked for."""

    pack: str
    images: int
    classes: int
    digest: str
    splits: dict[Split, list[str]]
    layout: str
    split_origin: SplitOrigin
    left_out: dict[str, str]
    counts: dict[Split, dict[str, int]]
    audit: Audit | None

    @classmethod
    def of(cls, pack: Pack) -> Self:
        manifest = pack.manifest
        splits = manifest.splits.items()
        return cls(
            pack=str(pack.folder),
            images=manifest.images,
            classes=manifest.classes,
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
    images: Location,
    pack: Location,
    *,
    size: int = PackOptions.size,
    splits: Location | None = None,
    crop: bool = False,
    seed: int = 0,
    skip_bad: bool = False,
    labels: Labels | None = None,
    label_column: str | None = None,
    depth: int | None = None,
    exclude: Labels | None = None,
    fixes: Location | None = None,
    workspace: Location | None = None,
) -> PackResult:
    """Decode images once, into Arrow shards of images and episodes.

    Args:
        images: A folder of class folders or with label files, a data set, or a zip or tar.
        pack: The folder to write.
        size: The side of the network's input, in pixels.
        splits: A published split's name, a CSV of class,split, counts or percentages of
            classes, or an earlier pack, whose classes keep their splits. The default is the
            data's own, or else "60/20/20%".
        crop: Cut each image to its bounding box.
        seed: Seeds the drawing of splits.
        skip_bad: Go on without images that cannot be read.
        labels: The label file, or a list of them, if several could give the classes.
        label_column: The column that gives them.
        depth: The level of folders that gives them. -1 is the folder that holds each image.
        exclude: A folder or a label file in `images` to leave out, or a list of them.
        fixes: A CSV of images to relabel or drop, as `inspect` writes it.
        workspace: Not used. Every function takes it.
    """
    folder = local_path(Path(pack))
    source = SourceRequest(
        images=Path(images).expanduser(),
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
    )
    command = ["pack", os.fspath(images), os.fspath(pack)]
    with progress_bars() as progress, source.planned(command, progress) as plan:
        return PackResult.of(write_pack(plan, folder, progress))

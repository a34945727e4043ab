"""Deciding what goes into a pack, and in which order, before anything is decoded."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ...models.errors import InputError, listing
from ...models.files import file_sha256
from ...models.images import holds_image, is_declared_as_stored, require_size
from .duplicates import Copies, PlannedImage
from .fixes import Fix, with_fixes
from .manifest import SplitOrigin
from .names import SPLITS, Splits, as_text
from .progress import ProgressCallback, in_parallel, no_progress
from .sources import read_source
from .sources.base import PAPERS_LAYOUTS, Dataset, LabelledImage, LabelOptions
from .sources.folders import all_files, is_picture
from .splits import EarlierSplit, split_classes

log = logging.getLogger(__name__)

_HASHED_TOGETHER = 16  # handing one small file to a thread costs more than hashing it
# Raise it when the same files may give other pixels, copies or groups, so they are packed again.
_RULES = 3


@dataclass(frozen=True)
class PackOptions:
    size: int = 84
    splits: str | None = None
    crop: bool = False
    seed: int = 0
    skip_bad: bool = False
    labels: LabelOptions = field(default_factory=LabelOptions)
    fixes: Path | None = None


@dataclass(frozen=True)
class Plan:
    root: Path
    layout: str
    split_origin: SplitOrigin
    options: PackOptions
    entries: list[PlannedImage]  # by split, class and content, so the order on disk does not matter
    classes: Splits  # even those that lose all their images
    left_out: dict[Path, str]
    other_files: dict[str, int]  # that are not images, counted by suffix
    fixes: Sequence[Fix] = ()
    group_sources: Sequence[str] = ()  # of the groups that the source names
    copies: Sequence[Copies] = ()  # found by decoding

    @cached_property
    def digest(self) -> str:
        """A checksum of all that decides the pack's contents, which is known before decoding."""
        rules = [_RULES, self.split_origin.is_named, self.crops_as_stored, self.seeks_groups]
        rows = [(entry.image.frame, entry.image.group) for entry in self.entries]
        inputs = [self.contents_digest({}), rules, rows, self.group_sources]
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()

    def contents_digest(self, adjustments: Mapping[PlannedImage, tuple[float, ...]]) -> str:
        """Compute the digest of a pack of these entries. It changes only if its images do."""
        digest = hashlib.sha256(json.dumps([self.options.size, self.options.crop]).encode())
        for entry in self.entries:
            row = [entry.split, entry.image.label, entry.sha256, entry.image.box]
            digest.update(json.dumps([*row, *adjustments.get(entry, ())]).encode())
        return digest.hexdigest()

    @property
    def crops_as_stored(self) -> bool:
        """Whether the boxes are those of the papers' data sets, whose tools ignore EXIF turns."""
        return self.options.crop and self.layout.startswith(PAPERS_LAYOUTS)

    @property
    def seeks_groups(self) -> bool:
        """Whether to find groups. The papers' data sets keep the papers' episodes, without any."""
        is_papers = self.split_origin.is_named or self.layout.startswith(PAPERS_LAYOUTS)
        labels = self.options.labels
        return labels.group_column is not None or not (labels.no_groups or is_papers)

    @property
    def listing_digest(self) -> str:
        """A checksum of what `digest` does not cover: the files' names, and what was left out."""
        paths = [*(entry.image.path for entry in self.entries), *sorted(self.left_out)]
        listed = [*map(self.relative, paths), self.other_files]
        return hashlib.sha256(json.dumps(listed).encode()).hexdigest()

    def relative(self, path: Path) -> str:
        return as_text(path.relative_to(self.root).as_posix())


def plan_pack(
    root: Path,
    options: PackOptions,
    progress: ProgressCallback = no_progress,
    earlier: EarlierSplit | None = None,
) -> Plan:
    """Read a source, divide its classes and hash its files, without decoding any."""
    require_size(options.size)
    source = read_source(root, options.crop, options.labels)
    splits, origin = split_classes(source, options.splits, options.seed, earlier)
    # Only now, so that the split is the one that was inspected.
    source, fixes = with_fixes(source, options.fixes) if options.fixes else (source, [])
    split_of = {label: split for split in SPLITS for label in splits[split]}
    strays, other_files = unread(source)
    left_out = (
        strays
        | source.left_out
        | {i.path: "its class is in no split" for i in source.images if i.label not in split_of}
    )
    images = [image for image in source.images if image.label in split_of]
    if not options.crop:
        images = [replace(image, box=None, frame=None) for image in images]
    elif boxless := [image.path for image in images if image.box is None]:
        raise InputError(
            f"--crop needs bounding boxes, and {boxless[0]} has none ({source.layout}). "
            "Leave --crop out, or give the data set's folder as it was downloaded."
        )
    digests = in_parallel(_content_digest, images, "Reading", progress, _HASHED_TOGETHER)
    entries = [
        PlannedImage(image, split_of[image.label], digest)
        for image, digest in zip(images, digests, strict=True)
    ]
    entries.sort(key=_order)
    return Plan(
        source.root,
        source.layout,
        origin,
        options,
        entries,
        splits,
        left_out,
        other_files,
        fixes,
        source.group_sources,
    )


def ignores_turns(layout: str, images: Iterable[LabelledImage]) -> bool:
    """Whether a source's boxes were drawn on the pictures as stored, before any EXIF turn.

    The papers' were. So were a label file's, if it gives most photographs that lie on their side
    their stored size.
    """
    votes = Counter(is_declared_as_stored(i.path, i.frame) for i in images if i.frame)
    return layout.startswith(PAPERS_LAYOUTS) or votes[True] > votes[False]


def _order(entry: PlannedImage) -> tuple[object, ...]:
    image = entry.image
    return SPLITS.index(entry.split), image.label, entry.sha256, image.box or (), image.path


def unread(source: Dataset) -> tuple[dict[Path, str], dict[str, int]]:
    """Find the files that the layout did not take, so that nothing is dropped in silence."""
    taken = {image.path for image in source.images}
    rest = [path for path in all_files(source.root, set()) if path not in taken]
    if misnamed := [path for path in rest if not is_picture(path) and holds_image(path)]:
        log.warning(
            "These images are left out, since their names lack an ending such as .jpg: %s.",
            listing(as_text(str(path.relative_to(source.root))) for path in misnamed),
        )
    suffixes = Counter(as_text(path.suffix.lower()) for path in rest if not is_picture(path))
    return dict.fromkeys(filter(is_picture, rest), "it has no class"), dict(suffixes.most_common())


def _content_digest(image: LabelledImage) -> str:
    """Hash an image's file. A missing or empty one gets "", and decoding will report it."""
    try:
        return file_sha256(image.path) if image.path.stat().st_size else ""
    except OSError:
        return ""

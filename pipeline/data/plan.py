"""Deciding what goes into a pack, and in which order, before anything is decoded."""

import hashlib
import json
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

from ...models.errors import InputError
from ...models.files import file_sha256
from ...models.images import require_size
from .copies import Copies, Entry
from .manifest import SplitOrigin
from .names import SPLITS, Splits, as_text
from .sources import read_source
from .sources.base import LabelledImage, Source
from .sources.folders import all_files, is_picture
from .splits import split_classes

Item = TypeVar("Item")
Result = TypeVar("Result")

# Called with a stage's name, the items done and their total.
Progress = Callable[[str, int, int], None]

_THREADS = min((os.cpu_count() or 1) + 2, 64)  # two more, to wait for the disk
_AHEAD = min(32 * _THREADS, 512)  # enough to keep them busy while a shard is written
_HASHED_TOGETHER = 16  # handing one small file to a thread costs more than hashing it


def no_progress(stage: str, done: int, total: int) -> None:
    """For callers that show none."""


@dataclass(frozen=True)
class PackOptions:
    size: int = 84
    splits: str | None = None
    crop: bool = False
    seed: int = 0
    skip_bad: bool = False


@dataclass(frozen=True)
class Plan:
    root: Path
    layout: str
    split_origin: SplitOrigin
    options: PackOptions
    entries: list[Entry]  # by split, class and content, so the order on disk does not matter
    classes: Splits  # even those that lose all their images
    left_out: dict[Path, str]
    other_files: dict[str, int]  # that are not images, counted by suffix
    copies: Sequence[Copies] = ()  # found by decoding

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(json.dumps([self.options.size, self.options.crop]).encode())
        for entry in self.entries:
            image = entry.image
            digest.update(json.dumps([entry.split, image.label, entry.sha256, image.box]).encode())
        return digest.hexdigest()

    @property
    def listing_digest(self) -> str:
        """Of what a manifest says that `digest` does not cover: names, and what was left out."""
        paths = [*(entry.image.path for entry in self.entries), *sorted(self.left_out)]
        listed = [*map(self.relative, paths), self.other_files]
        return hashlib.sha256(json.dumps(listed).encode()).hexdigest()

    def relative(self, path: Path) -> str:
        return as_text(path.relative_to(self.root).as_posix())


def plan_pack(root: Path, options: PackOptions, progress: Progress = no_progress) -> Plan:
    require_size(options.size)
    source = read_source(root, boxes=options.crop)
    splits, origin = split_classes(source, options.splits, options.seed)
    split_of = {label: split for split in SPLITS for label in splits[split]}
    strays, other_files = _unread(source)
    left_out = (
        strays
        | source.left_out
        | {i.path: "its class is in no split" for i in source.images if i.label not in split_of}
    )
    images = [image for image in source.images if image.label in split_of]
    if not options.crop:
        images = [replace(image, box=None) for image in images]
    elif boxless := [image.path for image in images if image.box is None]:
        raise InputError(
            f"--crop needs bounding boxes, and {boxless[0]} has none ({source.layout}). "
            "Leave --crop out, or give the data set's folder as it was downloaded."
        )
    digests = in_parallel(_content_digest, images, "Reading", progress, _HASHED_TOGETHER)
    entries = [
        Entry(image, split_of[image.label], digest)
        for image, digest in zip(images, digests, strict=True)
    ]
    entries.sort(key=_order)
    return Plan(source.root, source.layout, origin, options, entries, splits, left_out, other_files)


def _order(entry: Entry) -> tuple[object, ...]:
    image = entry.image
    return SPLITS.index(entry.split), image.label, entry.sha256, image.box or (), image.path


def _unread(source: Source) -> tuple[dict[Path, str], dict[str, int]]:
    """What the layout did not take, so that nothing is dropped in silence."""
    taken = {image.path for image in source.images}
    rest = [path for path in all_files(source.root, set()) if path not in taken]
    suffixes = Counter(as_text(path.suffix.lower()) for path in rest if not is_picture(path))
    return dict.fromkeys(filter(is_picture, rest), "it has no class"), dict(suffixes.most_common())


def in_parallel(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    stage: str,
    progress: Progress,
    batch: int = 1,
) -> Iterator[Result]:
    """`map` on threads, with few results waiting. Decoding and hashing release the GIL."""
    waiting: deque[Future[list[Result]]] = deque()
    starts = range(0, len(items), batch)
    upcoming = (map(work, items[start : start + batch]) for start in starts)
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in starts:
            for job in islice(upcoming, _AHEAD - len(waiting)):
                waiting.append(pool.submit(list, job))
            results = waiting.popleft().result()
            progress(stage, start + len(results), len(items))
            yield from results


def _content_digest(image: LabelledImage) -> str:
    """Empty for a missing or empty file, which decoding will report."""
    try:
        return file_sha256(image.path) if image.path.stat().st_size else ""
    except OSError:
        return ""

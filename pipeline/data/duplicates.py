"""Copies of one image, which could sit on both sides of an episode, or in two splits."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image

from ...models.images import Original, Pixels, decode
from .names import Split
from .progress import ProgressCallback
from .resaved import rank, resaved_sources
from .sources.base import LabelledImage


@dataclass(frozen=True)
class PlannedImage:
    image: LabelledImage
    split: Split
    sha256: str  # of its file; empty if that is missing or empty


class Seen(NamedTuple):
    """What is remembered of a decoded image."""

    fingerprint: str  # of its stored pixels
    original: Original
    adjustments: tuple[float, ...]


@dataclass(frozen=True)
class Copies:
    entries: list[PlannedImage]

    @property
    def classes(self) -> list[str]:
        return sorted({entry.image.label for entry in self.entries})

    @property
    def dropped(self) -> list[PlannedImage]:
        """The copies to leave out: all but the first, or all of them if their classes differ."""
        return self.entries[1:] if len(self.classes) == 1 else self.entries

    @property
    def reason(self) -> str:
        if len(self.classes) == 1:
            return f"a copy of {self.entries[0].image.path.name}"
        return f"the same image is under {' and '.join(self.classes)}"


def fingerprint(pixels: Pixels) -> str:
    return hashlib.sha256(pixels.data).hexdigest()


def find_copies(
    seen: dict[PlannedImage, Seen], side: int, resaved: bool, progress: ProgressCallback
) -> list[Copies]:
    """Find each set of identical images, and with `resaved` join those of one photograph."""
    in_full = {entry: _in_full(entry, side) for entry in _perhaps_converted(seen)}
    of_file: dict[str, str] = {}  # one photograph is one image, whatever its boxes
    identical = defaultdict(list)
    for entry, each in seen.items():
        picture = in_full.get(entry, each.fingerprint)
        identical[of_file.setdefault(entry.sha256, picture)].append(entry)
    groups = list(identical.values())
    if resaved:
        groups = _joined(groups, seen, progress)
    return [Copies(group) for group in groups if len(group) > 1]


def _joined(
    groups: list[list[PlannedImage]], seen: dict[PlannedImage, Seen], progress: ProgressCallback
) -> list[list[PlannedImage]]:
    """Join the groups that are one photograph. The best file's group comes first."""
    # By content, so that neither names nor classes change what is found.
    by_first = {min(group, key=lambda entry: entry.sha256): group for group in groups}
    firsts = sorted(by_first, key=lambda entry: (rank(seen[entry].original), entry.sha256))
    paths, originals = [e.image.path for e in firsts], [seen[e].original for e in firsts]
    sources = resaved_sources(paths, originals, progress)
    joined: dict[int, list[PlannedImage]] = defaultdict(list)
    for place, first in enumerate(firsts):
        while place in sources:
            place = sources[place]
        joined[place] += by_first[first]
    return list(joined.values())


def _perhaps_converted(seen: dict[PlannedImage, Seen]) -> list[PlannedImage]:
    """List the JPEGs that may also be there in another format, with exactly the same pixels.

    JPEGs are decoded at a reduced size, so they match their PNG or TIFF only when decoded in full.
    That is slow, so it is done only where the dimensions agree.
    """
    others = {frozenset(each.original.size) for each in seen.values() if not each.original.steps}
    return [
        entry
        for entry, each in seen.items()
        if each.original.steps and frozenset(each.original.size) in others and not entry.image.box
    ]


def _in_full(entry: PlannedImage, side: int) -> str:
    with Image.open(entry.image.path) as picture:
        picture.load()
        return fingerprint(decode(picture, side))

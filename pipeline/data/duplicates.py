"""Identical images, which could sit on both sides of an episode, or in two splits."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from PIL import Image

from ...models.images import Pixels, decode
from .names import Split
from .sources.base import LabelledImage

_JPEG = {".jpg", ".jpeg", ".jpe", ".jfif"}


@dataclass(frozen=True)
class PlannedImage:
    image: LabelledImage
    split: Split
    sha256: str  # of its file; empty if that is missing or empty


@dataclass(frozen=True)
class Copies:
    entries: list[PlannedImage]

    @property
    def classes(self) -> list[str]:
        return sorted({entry.image.label for entry in self.entries})

    @property
    def dropped(self) -> list[PlannedImage]:
        """Within a class the first is kept. Across classes no label can be trusted."""
        return self.entries[1:] if len(self.classes) == 1 else self.entries

    @property
    def reason(self) -> str:
        if len(self.classes) == 1:
            return f"a copy of {self.entries[0].image.path.name}"
        return f"the same image is under {' and '.join(self.classes)}"


def fingerprint(pixels: Pixels) -> str:
    return hashlib.sha256(pixels.data).hexdigest()


def without_copies(
    pictures: dict[PlannedImage, str], side: int
) -> tuple[list[PlannedImage], list[Copies]]:
    """Given each image's fingerprint, return the images to pack and each set of copies."""
    in_full = {entry: _in_full(entry, side) for entry in _perhaps_converted(pictures)}
    of_file: dict[str, str] = {}  # one photograph is one image, whatever its boxes
    groups = defaultdict(list)
    for entry, picture in (pictures | in_full).items():
        groups[of_file.setdefault(entry.sha256, picture)].append(entry)
    copies = [Copies(group) for group in groups.values() if len(group) > 1]
    dropped = {entry for each in copies for entry in each.dropped}
    return [entry for entry in pictures if entry not in dropped], copies


def _perhaps_converted(entries: Iterable[PlannedImage]) -> list[PlannedImage]:
    """The images that may be one picture saved as a JPEG and in another format.

    JPEGs are decoded at a reduced size, so they match their PNG or TIFF only when decoded in full.
    That is slow, so it is done only where the dimensions agree.
    """
    jpegs: list[PlannedImage] = []
    others: list[PlannedImage] = []
    for entry in entries:
        (jpegs if entry.image.path.suffix.lower() in _JPEG else others).append(entry)
    if not jpegs or not others:
        return []
    taken = set(map(_dimensions, others))
    return [entry for entry in jpegs if _dimensions(entry) in taken]


def _dimensions(entry: PlannedImage) -> frozenset[int]:
    with Image.open(entry.image.path) as picture:
        return frozenset(picture.size)


def _in_full(entry: PlannedImage, side: int) -> str:
    with Image.open(entry.image.path) as picture:
        picture.load()
        return fingerprint(decode(picture, side, entry.image.box))

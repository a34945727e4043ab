"""Finding which photographs of a class were taken together, and so must not test each other."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from ...models.images import Pixels, exif_of
from .names import SPLITS
from .overlaps import join, join_overlapping

_NEAR_COPIES = "near-copies"
_PAUSE = 10 * 60  # seconds without a photograph, after which a new visit begins
_LONGEST_VISIT = 12 * 3600  # so that a time-lapse camera's whole season is not one
_MOSTLY = 0.8


class Origin(NamedTuple):
    """What is known of where a photograph came from."""

    named: str | None = None  # its group by a column, a folder or a half of the data set
    camera: str | None = None
    taken: float | None = None  # in seconds since 1970, by the camera's clock


# Given with --no-groups. In a class that has such a photograph, only identical pixels are copies.
UNGROUPED = Origin(named="")


def read_origin(source: Path | bytes, named: str | None = None) -> Origin:
    """Read a file's camera and time from its EXIF, without decoding it."""
    with suppress(Exception):  # Pillow meets odd EXIF with errors of every kind
        exif = exif_of(source)
        tags = {**exif, **exif.get_ifd(IFD.Exif)}
        parts = (tags.get(tag, "") for tag in (Tag.Make, Tag.Model, Tag.BodySerialNumber))
        camera = " ".join(" ".join(map(str, parts)).replace("\0", " ").split())
        # Without a camera, DateTime is only when some program saved the file.
        stamp = tags.get(Tag.DateTimeOriginal) or (camera and tags.get(Tag.DateTime))
        taken = datetime.strptime(str(stamp)[:19].replace("-", ":"), "%Y:%m:%d %H:%M:%S")
        # A clock that was never set starts at a new year's midnight whenever it gets power.
        if (taken.month, taken.day, taken.hour) != (1, 1, 0):
            return Origin(named, camera or None, taken.replace(tzinfo=UTC).timestamp())
    return Origin(named)


def knows_visits(origins: Sequence[Origin]) -> bool:
    """Whether most photographs have a name or a time, so that their groups stand for visits."""
    known = sum(bool(each.named) or each.taken is not None for each in origins)
    return known >= _MOSTLY * len(origins) > 0


def found_by(origins: Sequence[Origin], names: Sequence[str]) -> list[str]:
    """Say which of EXIF and near-copies gave any of the groups that `group_names` named."""
    pairs = zip(origins, names, strict=True)
    found = {
        "EXIF": any(each.taken is not None and name != each.named for each, name in pairs),
        _NEAR_COPIES: any(name.startswith(_NEAR_COPIES) for name in names),
    }
    return [source for source, is_found in found.items() if is_found]


def group_names(origins: Sequence[Origin], pictures: Sequence[Pixels]) -> list[str]:
    """Name the group of each of one class's images, or give "" for an image that is alone.

    Images are joined by their named group, by a camera's visit and as near-copies. A named group
    has the same name in every class, and so has a camera's first visit of a day. A data set's
    halves may have been drawn at random, so images that are joined across them belong to neither.
    """
    visits = _visits(origins)
    named = [None if each.named in SPLITS else each.named for each in origins]
    sets = np.arange(len(origins))
    compared = pictures if UNGROUPED in origins else []
    identical = [hashlib.sha256(each.tobytes()).hexdigest() for each in compared]
    for shared in (named, visits, identical):
        first: dict[str, int] = {}
        for place, name in enumerate(shared):
            if name:
                join(sets, first.setdefault(name, place), place)
    if not identical:
        join_overlapping(sets, pictures)
    names = [""] * len(origins)
    for places in (np.flatnonzero(sets == number).tolist() for number in set(sets)):
        given = {origins[place].named for place in places} - {None, ""}
        found = given if len(given) == 1 else {named[place] for place in places} - {None, ""}
        if not found and len(places) > 1:
            checksum = min(hashlib.sha256(pictures[p].tobytes()).hexdigest() for p in places)
            found = {visits[p] for p in places} - {None} or {f"{_NEAR_COPIES} {checksum[:12]}"}
        name = min(filter(None, found), default="")
        for place in places:
            names[place] = name
    return names


def _visits(origins: Sequence[Origin]) -> list[str | None]:
    """Name each photograph's visit, as in `Pixel 8, 2024-05-01, visit 1`, if it has a time."""
    timed = sorted(
        (each.camera or "A camera", each.taken, place)
        for place, each in enumerate(origins)
        if each.taken is not None
    )
    names: list[str | None] = [None] * len(origins)
    counts: Counter[str] = Counter()
    current, day, start, last = "", "", 0.0, 0.0
    for camera, taken, place in timed:
        if camera != current or taken - last > _PAUSE or taken - start > _LONGEST_VISIT:
            current, start = camera, taken
            day = f"{camera}, {datetime.fromtimestamp(taken, UTC):%Y-%m-%d}"
            counts[day] += 1
        names[place], last = f"{day}, visit {counts[day]}", taken
    return names

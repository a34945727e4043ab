"""Finding copies of one image, which could sit on both sides of an episode or in two splits.

Sketches of a few pixels give each photograph a few candidates. Both files of such a pair are then
read again. They are copies only if resizing and compression explain their difference everywhere,
so that a small print or a movement of one pixel keeps them apart.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...models.boxes import Size
from ...models.images import SKETCH_SIDE, Original, Pixels, UnreadableImage, decode, shown
from .groups import Origin
from .names import Split
from .progress import ProgressCallback, in_parallel
from .sources.base import LabelledImage

Values = NDArray[np.float32]

_TREES, _LEAF, _CANDIDATES = 6, 64, 2
_COMPARED_PIXELS = 1024**2  # a larger picture is shrunk to this
_LEAST_SIDE = 16  # below which pictures of different things look alike
_BRIGHTNESS = (0.299, 0.587, 0.114)  # of red, green and blue
_LOSSLESS = ("PNG", "BMP", "PPM", "TIFF")
_UNKNOWN_STEP = 13.0  # of a lossy format other than JPEG: as JPEG's at quality 50
_SAME_QUALITY = 0.05  # such files of one picture differ in size by less than this share

# How much a copy may differ, in levels of 0 to 255. These were chosen on uncropped birds, cars
# and drawings, which are not the images that the manual gives figures for.
_SKETCH_LIMIT, _SKETCH_LIMIT_IF_SMALL = 4.5, 150.0  # the second is divided by the shorter side
_LIMIT, _PER_STEP, _PER_EDGE = 2.0, 0.35, 0.11  # in a patch
# Each kind of patch: its band of YCbCr, its side in pixels, and a factor on the limit.
_PATCHES = ((0, 2, 2), (0, 4, 1), (1, 8, 1), (2, 8, 1))
_ALIKE_NOISE = 0.5  # in the mean pixel
_LEAST_EDGE, _DETAIL_SHARE = 10.0, 0.25


def resaved_sources(
    paths: Sequence[Path], originals: Sequence[Original], progress: ProgressCallback
) -> dict[int, int]:
    """Map the place of each copy to that of the earlier file that it is most like.

    Give the files in order of `rank`. A copy has only one source, so a small copy cannot join two
    pictures that differ in fine detail.
    """

    def measure(pair: tuple[int, int]) -> float:
        try:
            pictures = [shown(paths[place], _COMPARED_PIXELS) for place in pair]
        except UnreadableImage:  # it has changed since it was packed
            return np.inf
        return _mismatch(pictures, [originals[place] for place in pair])

    sources: dict[int, int] = {}
    tried: set[tuple[int, int]] = set()
    places = [place for place, each in enumerate(originals) if min(each.size) >= _LEAST_SIDE]
    # Many copies of one photograph crowd each other out, so those that are left are paired again.
    while True:
        near = [(places[a], places[b]) for a, b in _candidates([originals[p] for p in places])]
        pairs = [(a, b) for a, b in near if _is_worth_reading(originals[a], originals[b])]
        pairs = [pair for pair in pairs if pair not in tried]
        tried.update(pairs)
        mismatches = in_parallel(measure, pairs, "Comparing", progress)
        found = sorted(each for each in zip(mismatches, pairs, strict=True) if each[0] <= 1)
        if not found:
            return sources
        for _, (source, copy) in found:
            sources.setdefault(copy, source)
        places = sorted({place for pair in near for place in pair} - sources.keys())


def rank(original: Original) -> tuple[float, float]:
    """Rank a file among copies. The larger comes first, and then the less compressed."""
    return -original.size[0] * original.size[1], _step(original)


def _step(original: Original) -> float:
    """Measure how coarsely compression has rounded the broad shapes of a picture."""
    if original.steps:
        return sum(original.steps[0:3] + original.steps[8:11] + original.steps[16:19]) / 9
    return 0.0 if original.encoding in _LOSSLESS else _UNKNOWN_STEP


def _are_alike(one: Original, other: Original) -> bool:
    """Whether two files were made in one way, as a camera makes them.

    Saving a file again in the same way changes almost nothing, so even noise tells these apart.
    """
    if (one.size, one.encoding, one.steps) != (other.size, other.encoding, other.steps):
        return False
    states_quality = bool(one.steps) or one.encoding in _LOSSLESS
    return states_quality or math.isclose(one.file_size, other.file_size, rel_tol=_SAME_QUALITY)


def _patch_limit(one: Original, other: Original) -> float:
    share = _PER_STEP / 2 if _are_alike(one, other) else _PER_STEP
    return _LIMIT + share * max(_step(one), _step(other))


def _candidates(originals: Sequence[Original]) -> list[tuple[int, int]]:
    """Pair each photograph with its few nearest, if their sketches are close enough."""
    sketches = np.frombuffer(b"".join(each.sketch for each in originals), np.uint8)
    sketches = sketches.reshape(len(originals), 3 * SKETCH_SIDE**2)
    sides = np.array([min(each.size) for each in originals])
    grid = sketches.reshape(-1, SKETCH_SIDE // 2, 2, SKETCH_SIDE // 2, 2, 3)
    # Small whole numbers, so that sums of their products are exact, and the same on any machine.
    points = (
        (grid.sum((2, 4), np.int16) // 4 - 128)
        .reshape(-1, sketches.shape[1] // 4)
        .astype(np.float32)
    )
    near: dict[int, set[tuple[float, int]]] = {}
    for tree in range(_TREES):
        for leaf in _leaves(points, np.arange(len(points)), tree):
            products = points[leaf] @ points[leaf].T
            squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
            np.fill_diagonal(squares, np.inf)
            limits = _SKETCH_LIMIT + _SKETCH_LIMIT_IF_SMALL / np.minimum.outer(*[sides[leaf]] * 2)
            squares[squares > limits**2 * points.shape[1]] = np.inf
            for row in np.flatnonzero(squares.min(1) < np.inf):
                for column in squares[row].argsort(kind="stable")[:_CANDIDATES]:
                    if (square := float(squares[row, column])) < np.inf:
                        near.setdefault(int(leaf[row]), set()).add((square, int(leaf[column])))

    pairs = {
        (min(one, other), max(one, other))
        for one, others in near.items()
        for _, other in sorted(others)[:_CANDIDATES]
    }
    return sorted(pairs)


def _is_worth_reading(one: Original, other: Original) -> bool:
    """Spare the time of a burst's frames, which have one size and sketches that are close."""
    if one.size != other.size:
        return True
    if not _are_alike(one, other):
        limit = _patch_limit(one, other) + _SKETCH_LIMIT_IF_SMALL / min(one.size)
    elif one.encoding in _LOSSLESS:
        return False  # a copy would have the very same pixels
    else:
        limit = _LIMIT
    ours, theirs = (np.frombuffer(each.sketch, np.uint8).astype(int) for each in (one, other))
    return np.abs((ours - theirs).reshape(-1, 3) @ _BRIGHTNESS).max() <= limit


def _leaves(points: Values, places: NDArray[np.intp], tree: int) -> Iterator[NDArray[np.intp]]:
    """Halve the points until few are left, each time along the line between two of them.

    Close points seldom part, and each tree takes other lines. The work is n log n on any data.
    """
    if len(places) > _LEAF:
        line = points[places[tree]] - points[places[-1 - tree]]
        order = places[(points[places] @ line).argsort(kind="stable")]
        for half in np.array_split(order, 2):
            yield from _leaves(points, np.sort(half), tree)
    elif len(places) > 1:
        yield places


def _mismatch(pictures: Sequence[Image.Image], originals: Sequence[Original]) -> float:
    """Measure how much two pictures differ, where 1 is the most that a copy does."""
    size = (min(each.width for each in pictures), min(each.height for each in pictures))
    least = np.inf
    for pair in zip(*(_at_size(each, size) for each in pictures), strict=True):
        ours, theirs = (
            np.array([*map(np.asarray, each.convert("YCbCr").split())], np.float32) for each in pair
        )
        least = min(least, _difference(ours, theirs, originals))
        if least <= 1 or pictures[0].size == pictures[1].size:
            break
    return least


def _at_size(picture: Image.Image, size: Size) -> Iterator[Image.Image]:
    """Shrink a picture in each of the ways that programs do, of which some leave jagged edges."""
    yield picture.resize(size, Image.Resampling.BICUBIC)
    yield picture.resize(size, Image.Resampling.NEAREST)
    yield picture.resize(size, Image.Resampling.BOX)
    yield picture.transform(
        size, Image.Transform.EXTENT, (0, 0, *picture.size), Image.Resampling.BILINEAR
    )


def _difference(ours: Values, theirs: Values, originals: Sequence[Original]) -> float:
    """Find the largest of two pictures' differences [3, height, width], as a share of its limit."""
    apart, shared = ours - theirs, (ours + theirs) / 2
    # Nearly blank pictures are within every other limit, so they must share a clear edge.
    detail, unshared = (_edges(_averaged(each[0], 3)) for each in (shared, apart))
    if detail.max() < _LEAST_EDGE:
        return np.inf
    shares = [
        _rms(unshared) / (_DETAIL_SHARE * _rms(detail)),
        np.abs(apart.mean((1, 2))).max() / _LIMIT,
    ]
    if _are_alike(*originals):
        shares.append(np.abs(apart[0]).mean() / _ALIKE_NOISE)
    for band, patch, factor in _PATCHES:
        if max(shares) > 1:
            break
        edges = _averaged(_edges(shared[band]), patch)
        limits = factor * _patch_limit(*originals) + _PER_EDGE * edges
        shares.append((np.abs(_averaged(apart[band], patch)) / limits).max())
    return float(max(shares))


def _edges(values: Values) -> Values:
    return np.hypot(*np.gradient(values))


def _rms(values: Values) -> float:
    return math.sqrt(np.square(values).mean())


def _averaged(values: Values, patch: int) -> Values:
    height, width = values.shape
    size = (-(-width // patch), -(-height // patch))
    return np.asarray(Image.fromarray(values).resize(size, Image.Resampling.BILINEAR))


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
    origin: Origin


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

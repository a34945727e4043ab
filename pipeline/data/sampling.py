"""Drawing episodes. Each depends only on its split's classes and groups, its shape and its seed."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .names import SPLITS, Split

# Raise it with any change to what is drawn, so that stored episodes are not mistaken for new ones.
SAMPLER_VERSION = 1
BLOCK = 2000

Indices = NDArray[np.int32]


class EpisodeShape(NamedTuple):
    way: int
    shot: int
    queries: int

    @property
    def images_per_class(self) -> int:
        return self.shot + self.queries

    @property
    def images(self) -> int:
        return self.way * self.images_per_class

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of support examples of each class."""
        return (self.shot,) * self.way

    def fits(self, class_sizes: Sequence[int]) -> bool:
        return sum(size >= self.images_per_class for size in class_sizes) >= self.way


DEFAULT_SHAPE = EpisodeShape(5, 1, 15)


class BlockKey(NamedTuple):
    """The name of a block of episodes, which starts at episode `number * BLOCK`."""

    split: Split
    shape: EpisodeShape
    seed: int
    number: int
    grouping: str | None = None  # the checksum of the groups that it is drawn across

    @property
    def file(self) -> str:
        way, shot, queries = self.shape
        groups = f"-groups{self.grouping}" if self.grouping else ""
        return (
            f"episodes-{self.split}-{way}way-{shot}shot-{queries}queries{groups}"
            f"-seed{self.seed}-v{SAMPLER_VERSION}-{self.number:05d}.arrow"
        )


class Drawable(NamedTuple):
    """Which of a split's classes episodes of one shape can have. Each field is [classes]."""

    large: NDArray[np.bool_]  # it has images enough
    apart: NDArray[np.bool_]  # it also has a group of queries, and a support outside that group
    drawn: NDArray[np.bool_]

    @classmethod
    def of(
        cls, shape: EpisodeShape, class_sizes: Sequence[int], groups: Sequence[int] | None
    ) -> Self:
        """Draw only the classes that can be kept apart, unless those are too few."""
        large = np.asarray(class_sizes) >= shape.images_per_class
        apart = np.zeros_like(large)
        for place, own in enumerate(_by_class(groups, class_sizes) if groups else ()):
            apart[place] = large[place] and _may_ask(own, shape.shot).any()
        return cls(large, apart, apart if apart.sum() >= max(shape.way, large.sum() / 2) else large)


def draw_block(
    key: BlockKey, class_sizes: Sequence[int], groups: Sequence[int] | None = None
) -> Indices:
    """Draw episodes [BLOCK, images]. A row has the support class after class, then the queries.

    Values are positions in the split. Classes too small for the shape are never drawn. With each
    image's group, a class's support and queries come from different groups wherever they can.
    """
    shape = key.shape
    bits = np.random.PCG64([SAMPLER_VERSION, SPLITS.index(key.split), *shape, key.seed, key.number])
    sizes = np.asarray(class_sizes)
    starts = np.cumsum(sizes) - sizes
    drawable = Drawable.of(shape, class_sizes, groups)
    usable = np.flatnonzero(drawable.drawn)
    classes = usable[_without_replacement(bits, np.full(BLOCK, len(usable)), shape.way)]
    images = _without_replacement(bits, sizes[classes], shape.images_per_class)
    if groups:
        # Each group goes by its first image's position, so that its own number does not matter.
        _, firsts, ranks = np.unique(groups, return_index=True, return_inverse=True)
        by_class, salts = _by_class(firsts[ranks], class_sizes), bits.random_raw(BLOCK)
        for place in np.flatnonzero(drawable.apart):
            rows, columns = np.nonzero(classes == place)
            images[rows, columns] = _across_groups(bits, salts[rows], by_class[place], shape)
    images += starts[classes][..., None].astype(np.int32)
    support, queries = images[..., : shape.shot], images[..., shape.shot :]
    return np.concatenate([support.reshape(BLOCK, -1), queries.reshape(BLOCK, -1)], axis=1)


def _by_class(groups: ArrayLike, class_sizes: Sequence[int]) -> list[NDArray[np.uint64]]:
    return np.split(np.asarray(groups, np.uint64), np.cumsum(class_sizes)[:-1])


def _may_ask(groups: NDArray[np.uint64], shot: int) -> NDArray[np.bool_]:
    """Mark the images of one class whose group leaves enough others for a support."""
    _, ranks, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return len(groups) - sizes[ranks] >= shot


def _across_groups(
    bits: np.random.PCG64,
    salts: NDArray[np.uint64],
    groups: NDArray[np.uint64],
    shape: EpisodeShape,
) -> NDArray[np.intp]:
    """Draw one class's support and queries for each episode's salt: [episodes, images].

    An episode puts the groups in one random order for all of its classes, as a gallery is made on
    some visits and used on others. The support is taken from the front, and the queries from the
    back. If the groups behind the support have too few images, those are asked again in turn.
    """
    keys = _scrambled(salts[:, None] + groups) >> np.uint64(1)
    last = np.where(_may_ask(groups, shape.shot), keys, 0).max(1, keepdims=True)
    keys[keys == last] = np.iinfo(np.uint64).max
    order = np.lexsort((bits.random_raw(keys.shape), keys))
    support = order[:, : shape.shot]
    behind = (keys > np.take_along_axis(keys, support[:, -1:], 1)).sum(1, keepdims=True)
    queries = np.take_along_axis(order, -1 - np.arange(shape.queries) % behind, 1)
    return np.hstack([support, queries])


def _scrambled(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Hash each number, with the constants of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ numbers >> np.uint64(shift)) * np.uint64(factor)
    return numbers


def _without_replacement(bits: np.random.PCG64, totals: NDArray[np.int64], count: int) -> Indices:
    """Draw `count` distinct numbers below each total, in random order: [..., count].

    Draw j picks a rank among the numbers still free; decoding from the back turns ranks into
    numbers. Raw bits are used because NumPy promises to keep only those the same.
    """
    free = np.stack([totals - drawn for drawn in range(count)]).astype(np.uint64)
    picks = (bits.random_raw(free.shape) % free).astype(np.int32)
    for draw in reversed(range(count - 1)):
        picks[draw + 1 :] += picks[draw + 1 :] >= picks[draw]
    return np.moveaxis(picks, 0, -1)

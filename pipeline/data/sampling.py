"""Drawing episodes. An episode depends on its split, shape, seed and number, and nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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

    @property
    def file(self) -> str:
        way, shot, queries = self.shape
        return (
            f"episodes-{self.split}-{way}way-{shot}shot-{queries}queries"
            f"-seed{self.seed}-v{SAMPLER_VERSION}-{self.number:05d}.arrow"
        )


def draw_block(key: BlockKey, class_sizes: Sequence[int]) -> Indices:
    """Draw episodes [BLOCK, images]. A row has the support class after class, then the queries.

    Values are positions in the split. Classes too small for the shape are never drawn.
    """
    shape = key.shape
    bits = np.random.PCG64([SAMPLER_VERSION, SPLITS.index(key.split), *shape, key.seed, key.number])
    sizes = np.asarray(class_sizes)
    starts = np.cumsum(sizes) - sizes
    usable = np.flatnonzero(sizes >= shape.images_per_class)
    classes = usable[_without_replacement(bits, np.full(BLOCK, len(usable)), shape.way)]
    images = _without_replacement(bits, sizes[classes], shape.images_per_class)
    images += starts[classes][..., None].astype(np.int32)
    support, queries = images[..., : shape.shot], images[..., shape.shot :]
    return np.concatenate([support.reshape(BLOCK, -1), queries.reshape(BLOCK, -1)], axis=1)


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

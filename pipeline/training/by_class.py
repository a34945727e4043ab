"""Accuracy class by class, which is what two models are compared on.

More episodes still reuse the same few classes, so an interval over episodes is too narrow for that.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.special import stdtrit

from ..data.sampling import EpisodeShape, Indices

_RISK = 0.05  # of calling a model better that is not
_USUAL_TAIL = 0.025  # of a 95% interval


def episode_classes(episodes: Indices, shape: EpisodeShape, class_sizes: Sequence[int]) -> Indices:
    """[episodes, way]: the classes' places in their split."""
    first_examples = episodes[:, : shape.way * shape.shot : shape.shot]
    return np.searchsorted(np.cumsum(class_sizes), first_examples, "right").astype(np.int32)


def class_accuracies(
    hits: NDArray[np.float64], episodes: Indices, shape: EpisodeShape, class_sizes: Sequence[int]
) -> NDArray[np.float64]:
    """Of the classes that the episodes have, in the split's order, from hits [episodes, way]."""
    classes = episode_classes(episodes, shape, class_sizes).ravel()
    drawn = np.bincount(classes)
    return np.bincount(classes, hits.ravel())[drawn > 0] / (drawn[drawn > 0] * shape.queries)


class Comparison(BaseModel, frozen=True):
    """One model's accuracy less another's, as a mean over classes."""

    gain: float
    low: float
    high: float
    confidence: float
    classes: int
    episodes: int

    @classmethod
    def of(cls, gains: NDArray[np.float64], episodes: int, chances: int) -> Self:
        """A model that was picked on these classes would get through a plain 95% interval too
        often, by its luck with them. So the risk is shared out among its `chances` of luck.
        """
        tail = min(_USUAL_TAIL, _RISK / chances)
        margin = stdtrit(len(gains) - 1, 1 - tail) * gains.std(ddof=1) / math.sqrt(len(gains))
        return cls(
            gain=gains.mean(),
            low=gains.mean() - margin,
            high=gains.mean() + margin,
            confidence=1 - 2 * tail,
            classes=len(gains),
            episodes=episodes,
        )

    @property
    def is_better(self) -> bool:
        return self.low > 0

    def __str__(self) -> str:
        return (
            f"{self.gain * 100:+.1f} points, with a {self.confidence * 100:.4g}% interval of "
            f"{self.low * 100:+.1f} to {self.high * 100:+.1f} "
            f"over {self.classes} validation classes"
        )

"""Accuracy class by class, which is what two models are compared on."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..data.sampling import EpisodeShape, Indices


def episode_classes(episodes: Indices, shape: EpisodeShape, class_sizes: Sequence[int]) -> Indices:
    """Find the places of each episode's classes in their split: [episodes, way]."""
    first_examples = episodes[:, : shape.way * shape.shot : shape.shot]
    return np.searchsorted(np.cumsum(class_sizes), first_examples, "right").astype(np.int32)


def class_accuracies(
    hits: NDArray[np.float64], episodes: Indices, shape: EpisodeShape, class_sizes: Sequence[int]
) -> NDArray[np.float64]:
    """Compute the accuracy of each class that was drawn, in order, from hits [episodes, way]."""
    classes = episode_classes(episodes, shape, class_sizes).ravel()
    drawn = np.bincount(classes)
    return np.bincount(classes, hits.ravel())[drawn > 0] / (drawn[drawn > 0] * shape.queries)

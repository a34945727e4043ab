"""Finding the pictures of a class that show one view."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...models.images import Pixels

_SIDE = 32
_LEAST_AGREEMENT = 0.9


def overlapping(pictures: Sequence[Pixels]) -> list[tuple[int, int]]:
    """Pair the places of the pictures whose edges agree."""
    if len(pictures) < 2:
        return []
    small = (Image.fromarray(each).convert("L").resize((_SIDE, _SIDE)) for each in pictures)
    edges = np.stack(np.gradient(np.array([*small], np.float32), axis=(1, 2)), 1)
    rows = edges.reshape(len(pictures), -1)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1
    return [(a, b) for a, b in np.argwhere(np.triu(rows @ rows.T, 1) >= _LEAST_AGREEMENT).tolist()]

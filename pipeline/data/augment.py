"""Augmentation: one affine map for each image, and one resampling for the whole batch."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ...models.preprocessing import Preprocessing

Augment = Literal["none", "flip", "affine"]

_ROTATION = np.radians(15)
_SHEAR = np.radians(8)
_LOG_ZOOM = np.log(1.15)


def training_view(
    pixels: Tensor, preprocessing: Preprocessing, augment: Augment, affines: Tensor
) -> Tensor:
    """uint8 [n, stored, stored, 3] to the network's input, on the pixels' own device."""
    if augment == "none":
        return preprocessing.evaluation_view(pixels)
    return preprocessing.resample(pixels, affines)


def draw_affines(
    count: int, preprocessing: Preprocessing, augment: Augment, random: np.random.Generator
) -> NDArray[np.float32]:
    """[count, 2, 3], at the scale of the evaluation view. `flip` shifts and mirrors."""
    stored, size = preprocessing.stored_size, preprocessing.size
    linear = np.tile(np.eye(2), (count, 1, 1))
    linear[:, 0, 0] = random.choice([-1, 1], count)
    # Whole pixels, so that a plain crop is copied and not blurred.
    shift = (2 * random.integers(0, stored - size + 1, (count, 2, 1)) + size - stored) / stored
    if preprocessing.view == "crop":
        linear *= size / stored
    if augment == "affine":
        turn, shear, zoom = random.uniform(-1, 1, (3, count))
        turn, shear, zoom = turn * _ROTATION, shear * _SHEAR, np.exp(zoom * _LOG_ZOOM)
        warp = np.array(
            [[np.cos(turn), -np.sin(turn + shear)], [np.sin(turn), np.cos(turn + shear)]]
        )
        linear = (warp * zoom).transpose(2, 0, 1) @ linear
    return np.concatenate([linear, shift], axis=2).astype(np.float32)

"""Augmentation: one affine map for each image, and one resampling for the whole batch."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ...models.preprocessing import Preprocessing

AugmentationName = Literal["none", "flip", "affine"]

_ROTATION = np.radians(15)
_SHEAR = np.radians(8)
_LOG_ZOOM = np.log(1.15)


class Augmentation:
    """Random affine maps, which are drawn on the host and applied where the pixels are."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing

    def draw(self, count: int, random: np.random.Generator) -> NDArray[np.float64]:
        """Draw each image's affine map: [count, 2, 3]."""
        raise NotImplementedError

    def apply(self, pixels: Tensor, affines: Tensor) -> Tensor:
        """Turn uint8 [n, stored, stored, 3] into the network's input."""
        return self._preprocessing.resample(pixels, affines)


class _EvaluationView(Augmentation):
    def draw(self, count: int, random: np.random.Generator) -> NDArray[np.float64]:
        return np.tile(np.eye(2, 3), (count, 1, 1))

    def apply(self, pixels: Tensor, affines: Tensor) -> Tensor:
        return self._preprocessing.evaluation_view(pixels)


class _ShiftAndFlip(Augmentation):
    """A random shift and mirror, at the scale of the evaluation view."""

    def draw(self, count: int, random: np.random.Generator) -> NDArray[np.float64]:
        stored, size = self._preprocessing.stored_size, self._preprocessing.size
        linear = np.tile(np.eye(2), (count, 1, 1))
        linear[:, 0, 0] = random.choice([-1, 1], count)
        # Whole pixels, so that a plain crop is copied and not blurred.
        shift = (2 * random.integers(0, stored - size + 1, (count, 2, 1)) + size - stored) / stored
        if self._preprocessing.view == "crop":
            linear *= size / stored
        return np.concatenate([linear, shift], axis=2)


class _RandomAffine(_ShiftAndFlip):
    """A shift and mirror, with a rotation, a shear and a zoom."""

    def draw(self, count: int, random: np.random.Generator) -> NDArray[np.float64]:
        affines = super().draw(count, random)
        turn, shear, zoom = random.uniform(-1, 1, (3, count))
        turn, shear, zoom = turn * _ROTATION, shear * _SHEAR, np.exp(zoom * _LOG_ZOOM)
        warp = np.array(
            [[np.cos(turn), -np.sin(turn + shear)], [np.sin(turn), np.cos(turn + shear)]]
        )
        affines[:, :, :2] = (warp * zoom).transpose(2, 0, 1) @ affines[:, :, :2]
        return affines


_AUGMENTATIONS: dict[AugmentationName, type[Augmentation]] = {
    "none": _EvaluationView,
    "flip": _ShiftAndFlip,
    "affine": _RandomAffine,
}


def build_augmentation(name: AugmentationName, preprocessing: Preprocessing) -> Augmentation:
    return _AUGMENTATIONS[name](preprocessing)

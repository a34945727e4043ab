"""Augmentation: one affine map for each image, and one resampling for the whole batch."""

from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...models.preprocessing import Preprocessing

AugmentationName = Literal["none", "flip", "affine", "medium", "strong"]

_ROTATION = np.radians(15)
_SHEAR = np.radians(8)
_LOG_ZOOM = np.log(1.15)
# As in torchvision's RandomResizedCrop and ColorJitter(0.4, 0.4, 0.4), which FRN and BiFRN use.
_LOG_ASPECT, _JITTER = np.log(4 / 3), 0.4
_LUMA = (0.299, 0.587, 0.114)


class Augmentation:
    """Random affine maps, which are drawn on the host and applied where the pixels are."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing

    def draw(self, count: int, random: np.random.Generator) -> NDArray[np.float64]:
        """Draw each image's affine map, [count, 2, 3], with any further rows that `apply` reads."""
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


class _CropAndJitter(Augmentation):
    """A crop of random area and shape, a mirror, and new brightness, contrast and saturation."""

    smallest_area = 0.08

    def draw(self, count: int, random: np.random.Generator) -> NDArray[np.float64]:
        sides = np.full((count, 2), np.inf)  # as shares of the image's
        while (again := (sides > 1).any(1)).any():
            area = random.uniform(self.smallest_area, 1, (again.sum(), 1))
            aspect = np.exp(random.uniform(-_LOG_ASPECT, _LOG_ASPECT, area.shape) * [1, -1])
            sides[again] = np.sqrt(area * aspect)
        drawn = np.zeros((count, 3, 3))
        drawn[:, 0, 0], drawn[:, 1, 1] = sides[:, 0] * random.choice([-1, 1], count), sides[:, 1]
        drawn[:, :2, 2] = (1 - sides) * random.uniform(-1, 1, (count, 2))
        drawn[:, 2] = random.uniform(1 - _JITTER, 1 + _JITTER, (count, 3))
        return drawn

    def apply(self, pixels: Tensor, affines: Tensor) -> Tensor:
        brightness, contrast, saturation = affines[:, 2].T[..., None, None, None]
        images = super().apply(pixels, affines[:, :2])
        images = images.add_(1).mul_(brightness).sub_(1).clamp_(-1, 1)
        mean = _grey(images).mean((2, 3), keepdim=True)
        images = torch.lerp(mean, images, contrast).clamp_(-1, 1)
        return torch.lerp(_grey(images), images, saturation).clamp_(-1, 1)


class _LargeCropAndJitter(_CropAndJitter):
    smallest_area = 0.4


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2]


_AUGMENTATIONS: dict[AugmentationName, type[Augmentation]] = {
    "none": _EvaluationView,
    "flip": _ShiftAndFlip,
    "affine": _RandomAffine,
    "medium": _LargeCropAndJitter,
    "strong": _CropAndJitter,
}


def build_augmentation(name: AugmentationName, preprocessing: Preprocessing) -> Augmentation:
    return _AUGMENTATIONS[name](preprocessing)

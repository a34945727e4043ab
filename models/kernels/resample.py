"""Affine resampling in the kernels."""

import torch
from torch import Tensor

from .library import kernels_support, run


def supports_resample(pixels: Tensor, affines: Tensor) -> bool:
    return pixels.is_cpu and pixels.dtype == torch.uint8 and kernels_support(affines)


def run_resample(pixels: Tensor, affines: Tensor, size: int) -> Tensor:
    """Resample uint8 [n, side, side, 3] to channels-last [n, 3, size, size] in [−1, 1]."""
    count, side = pixels.shape[:2]
    assert pixels.shape[2:] == (side, 3) and side > 1 and affines.shape == (count, 2, 3)
    out = affines.new_empty(count, size, size, 3)
    run("resample", pixels.contiguous(), affines.contiguous(), out, count, side, size)
    return out.permute(0, 3, 1, 2)

"""Low-rank pooling, the nearest-neighbour search and affine resampling, in the C++ kernels."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from .library import CHANNELS, kernels_support, run, zeros_for_parts


def supports_low_rank(maps: Tensor, weight: Tensor) -> bool:
    return weight.shape[1] == CHANNELS and kernels_support(maps, weight)


def run_low_rank(maps: Tensor, weight: Tensor, shift: Tensor, classes: Tensor) -> Tensor:
    """Pool maps [queries, positions, channels] with projected classes [way, positions, dim].

    The result is [queries, way, dim]. The maps' own projection is `relu(linear(maps, weight,
    shift))`.
    """
    assert maps.shape[1:] == (classes.shape[1], CHANNELS) and classes.shape[2] == len(weight)
    pooled = _LowRank.apply(maps.contiguous(), *map(_in_blocks, (weight.T, shift, classes)))
    return pooled.movedim(0, 2).flatten(2)[..., : len(weight)]


def _in_blocks(tensor: Tensor) -> Tensor:
    """Pad and reshape [..., dim] to [blocks, ..., CHANNELS]."""
    if missing := -tensor.shape[-1] % CHANNELS:
        tensor = F.pad(tensor, (0, missing))
    return tensor.unflatten(-1, (-1, CHANNELS)).movedim(-2, 0).contiguous()


class _LowRank(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weights: Tensor, shifts: Tensor, classes: Tensor) -> Tensor:
        blocks, way, positions, _ = classes.shape
        ctx.sizes = (len(maps), blocks, way, positions)
        pooled = maps.new_zeros(blocks, len(maps), way, CHANNELS)
        run("pool_low_rank", maps, weights, shifts, classes, pooled, *ctx.sizes)
        ctx.save_for_backward(maps, weights, shifts, classes)
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        maps, *others = ctx.saved_tensors
        given = (maps, *others, others[0].mT.contiguous(), grads[0].contiguous())
        map_grad, sums = torch.zeros_like(maps), [zeros_for_parts(*each.shape) for each in others]
        run("low_rank_gradient", *given, map_grad, *sums, *ctx.sizes)
        return map_grad, *(each.sum(0) for each in sums)


def run_nearest(rows: Tensor, classes: Tensor, k: int, absolute: bool) -> Tensor:
    """Search classes [way, candidates, channels] for rows [rows, channels]: [rows, way, k]."""
    assert rows.shape[1] == classes.shape[2] and k <= classes.shape[1]
    return _Nearest.apply(rows.contiguous(), classes.contiguous(), k, absolute)


class _Nearest(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, classes: Tensor, k: int, absolute: bool) -> Tensor:
        values = rows.new_empty(len(rows), len(classes), k)
        placed = absolute or any(ctx.needs_input_grad)
        places = torch.empty_like(values, dtype=torch.int32) if placed else None
        run("nearest", rows, classes, values, places, len(rows), *classes.shape, k, absolute)
        ctx.save_for_backward(rows, classes, places)
        # The ranking passes over a NaN, which would hide a diverged network.
        return values if classes.sum().isfinite() else values.fill_(torch.nan)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None, None]:
        rows, classes, places = ctx.saved_tensors
        row_grad, sums = torch.zeros_like(rows), zeros_for_parts(*classes.shape)
        sizes = (*places.flatten(1).shape, *classes.flatten(0, 1).shape)
        run(
            "nearest_gradient", rows, classes, places, grads[0].contiguous(), row_grad, sums, *sizes
        )
        return row_grad, sums.sum(0), None, None


def supports_resample(pixels: Tensor, affines: Tensor) -> bool:
    return pixels.is_cpu and pixels.dtype == torch.uint8 and kernels_support(affines)


def run_resample(pixels: Tensor, affines: Tensor, size: int) -> Tensor:
    """Resample uint8 [n, side, side, 3] to channels-last [n, 3, size, size] in [−1, 1]."""
    count, side = pixels.shape[:2]
    assert pixels.shape[2:] == (side, 3) and side > 1 and affines.shape == (count, 2, 3)
    out = affines.new_empty(count, size, size, 3)
    run("resample", pixels.contiguous(), affines.contiguous(), out, count, side, size)
    return out.permute(0, 3, 1, 2)

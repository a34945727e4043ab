"""Low-rank bilinear pooling in the kernels, with the queries' projection inside it."""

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

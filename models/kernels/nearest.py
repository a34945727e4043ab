"""The nearest-neighbour search in the kernels."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .library import run, zeros_for_parts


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

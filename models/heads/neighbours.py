"""Each query descriptor's largest inner products with each class's descriptors.

The full table of products is large (290 MB for a 1-shot episode at 84 px) and only k entries of
each row matter. It is searched block by block outside autograd, and gradients flow through the
winners alone. `kernels/nearest.cpp` on a CPU, and `kernels/nearest_triton.py` on a GPU, do the same
without a table.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..errors import InputError
from ..kernels.library import kernels_support
from ..kernels.operations import run_nearest
from .base import FeatureShape, Support

# Products in one block: enough to fill a CPU's cache, or to keep a GPU busy.
_CPU_BLOCK = 1 << 19
_GPU_BLOCK = 1 << 26
# A trace searches a few classes at a time. A loop over queries would fix their number.
_TRACED_CANDIDATES = 1 << 13
MAX_FUSED_K = 5  # the kernel passes over each tile k times

_is_fused = ContextVar("is_fused", default=False)


@contextmanager
def fused_search(is_on: bool) -> Iterator[None]:
    """Switch Triton on or off, within the block, for searches that need neighbours' places."""
    token = _is_fused.set(is_on)
    try:
        yield
    finally:
        _is_fused.reset(token)


def require_descriptors(k: int, shape: FeatureShape) -> None:
    if k > shape.positions:
        raise InputError(
            f"k={k} is more than the {shape.positions} descriptors of an image at this size. "
            "Lower k or, unless the encoder is pretrained, pack at a larger --size."
        )


def nearest_products(support: Support, queries: Tensor, k: int, absolute: bool = False) -> Tensor:
    """Find each query descriptor's k largest products in each class: [queries, positions, way, k].

    Both sides are descriptors [n, positions, channels]. With `absolute`, neighbours are ranked by
    magnitude, and the products keep their signs.
    """
    rows = queries.flatten(0, 1)
    if len(set(support.counts)) == 1:
        groups = [support.features.reshape(support.way, -1, rows.shape[1])]
    else:
        groups = [examples.flatten(0, 1)[None] for examples in support.by_class()]
    products = [_products(rows, classes, k, absolute) for classes in groups]
    return torch.cat(products, 1).unflatten(0, queries.shape[:2])


def _products(rows: Tensor, classes: Tensor, k: int, absolute: bool) -> Tensor:
    if kernels_support(rows, classes):
        return run_nearest(rows, classes, k, absolute)
    if torch.compiler.is_exporting():
        parts = classes.split(max(1, _TRACED_CANDIDATES // classes.shape[1]))
        return torch.cat([_traceable_products(rows, part, k, absolute) for part in parts], 1)
    if rows.requires_grad or classes.requires_grad or k > 1 or absolute:
        return _NearestProducts.apply(rows, classes, k, absolute)
    # Without a gradient, the largest product is needed but not its place.
    return torch.cat([(classes @ block.T).amax(1).T for block in _blocks(rows, classes)])[..., None]


def _traceable_products(rows: Tensor, classes: Tensor, k: int, absolute: bool) -> Tensor:
    table = (rows @ classes.flatten(0, 1).T).unflatten(1, classes.shape[:2])
    if absolute:
        return table.gather(2, table.abs().topk(k).indices)
    return table.amax(2, keepdim=True) if k == 1 else table.topk(k).values


def _blocks(rows: Tensor, classes: Tensor) -> tuple[Tensor, ...]:
    budget = _CPU_BLOCK if rows.is_cpu else _GPU_BLOCK
    return rows.split(max(64, budget // classes.shape[:2].numel() // 16 * 16))


def _largest(table: Tensor) -> tuple[Tensor, Tensor]:
    """Find the best candidate of [way, candidates, rows], and its place: [way, 1, rows]."""
    if not table.is_cpu:
        return table.max(1, keepdim=True)
    # On a CPU `max` is a scalar loop, while channels-last pooling is vectorised across rows.
    maps = table[:, :, None].permute(0, 3, 1, 2)
    values, places = F.max_pool2d(maps, (table.shape[1], 1), return_indices=True)
    return values[..., 0].transpose(1, 2), places[..., 0].transpose(1, 2)


def _search(table: Tensor, k: int, absolute: bool) -> tuple[Tensor, Tensor]:
    """Find the k best products and their places, each [rows, way, k]. It is faster than `topk`."""
    ranked = table.abs() if absolute else table
    values, places = [], []
    for rank in range(k):
        value, place = _largest(ranked)
        values.append(table.gather(1, place) if absolute else value)
        places.append(place)
        if rank + 1 < k:
            ranked.scatter_(1, place, -torch.inf)
    return torch.cat(values, 1).permute(2, 0, 1), torch.cat(places, 1).permute(2, 0, 1)


def _best(rows: Tensor, classes: Tensor, k: int, absolute: bool) -> tuple[Tensor, Tensor]:
    flat, shape = classes.flatten(0, 1), (*classes.shape[:2], -1)
    found = [_search((flat @ block.T).view(shape), k, absolute) for block in _blocks(rows, classes)]
    return torch.cat([value for value, _ in found]), torch.cat([place for _, place in found])


def _gradients(
    rows: Tensor, candidates: Tensor, places: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute the rows' and candidates' gradients, as sparse products that need no gather."""
    ordered, order = places.flatten().sort(stable=True)
    offsets = torch.searchsorted(ordered, torch.arange(len(candidates), device=rows.device))
    bags = partial(F.embedding_bag, mode="sum")
    return (
        bags(places, candidates, per_sample_weights=weights),
        bags(order // places.shape[1], rows, offsets, per_sample_weights=weights.flatten()[order]),
    )


class _NearestProducts(torch.autograd.Function):
    """The search from rows [rows, channels] and [way, candidates, channels] to [rows, way, k]."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, classes: Tensor, k: int, absolute: bool) -> Tensor:
        way, candidates, _ = classes.shape
        search, ctx.gradients = _best, _gradients
        if _is_fused.get() and k <= MAX_FUSED_K and rows.dtype == torch.float32:
            from ..kernels import nearest_triton

            search, ctx.gradients = nearest_triton.search, nearest_triton.gradients
        values, places = search(rows, classes, k, absolute)
        starts = torch.arange(way, device=rows.device)[:, None] * candidates
        ctx.save_for_backward(rows, classes, places + starts)
        return values

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None, None]:
        rows, classes, places = ctx.saved_tensors
        picks = places.flatten(1), grads[0].flatten(1)
        row_grad, class_grad = ctx.gradients(rows, classes.flatten(0, 1), *picks)
        return row_grad, class_grad.view(classes.shape), None, None

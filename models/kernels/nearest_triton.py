"""The nearest-neighbour search on a GPU, in Triton, which keeps the table of products in registers.

Importing this needs Triton, which comes with PyTorch's builds for CUDA on Linux.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

# Rows, candidates and channels of one tile.
TILE = {"ROWS": 64, "CANDIDATES": 64, "CHANNELS": 32}
GRADIENT_TILE = {"ROWS": 16, "CHANNELS": 64}


@triton.jit  # type: ignore[untyped-decorator]
def search_kernel(  # type: ignore[no-untyped-def]
    rows,
    classes,
    values,
    places,
    row_count,
    candidate_count,
    channel_count,
    K: tl.constexpr,
    SLOTS: tl.constexpr,
    ABSOLUTE: tl.constexpr,
    ROWS: tl.constexpr,
    CANDIDATES: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    """Search one class for a tile of rows. SLOTS is K, rounded up to a power of two."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    first = tl.program_id(1).to(tl.int64) * candidate_count
    slot, column = tl.arange(0, SLOTS)[None, :], tl.arange(0, CANDIDATES)[None, :]
    has_row = row[:, None] < row_count
    # A spare slot is never the worst, so it is never filled. A NaN never wins, and so stays NaN.
    ranks = tl.where(slot < K, -float("inf"), float("inf")) + tl.zeros([ROWS, SLOTS], tl.float32)
    kept = tl.full([ROWS, SLOTS], float("nan"), tl.float32)
    kept_places = tl.zeros([ROWS, SLOTS], tl.int32)
    for start in range(0, candidate_count, CANDIDATES):
        candidate = start + column
        has_candidate = candidate < candidate_count
        products = tl.zeros([ROWS, CANDIDATES], tl.float32)
        for offset in range(0, channel_count, CHANNELS):
            channel = offset + tl.arange(0, CHANNELS)
            has_channel = channel < channel_count
            left = rows + row[:, None] * channel_count + channel[None, :]
            right = classes + (first + candidate) * channel_count + channel[:, None]
            products += tl.dot(
                tl.load(left, has_row & has_channel[None, :], 0.0),
                tl.load(right, has_candidate & has_channel[:, None], 0.0),
                input_precision="tf32x3",  # tensor cores, at nearly float32's precision
            )
        ranked = tl.where(has_candidate, tl.abs(products) if ABSOLUTE else products, -float("inf"))
        for _ in tl.static_range(K):
            best, place = tl.max(ranked, 1, return_indices=True)
            worst, worst_slot = tl.min(ranks, 1, return_indices=True)
            is_best = column == place[:, None]
            replaces = (slot == worst_slot[:, None]) & (best > worst)[:, None]
            signed = tl.sum(tl.where(is_best, products, 0.0), 1) if ABSOLUTE else best
            ranks = tl.where(replaces, best[:, None], ranks)
            kept = tl.where(replaces, signed[:, None], kept)
            kept_places = tl.where(replaces, start + place[:, None], kept_places)
            ranked = tl.where(is_best, -float("inf"), ranked)
    out = (row[:, None] * tl.num_programs(1) + tl.program_id(1)) * K + slot
    tl.store(values + out, kept, has_row & (slot < K))
    tl.store(places + out, kept_places, has_row & (slot < K))


def search(rows: Tensor, classes: Tensor, k: int, absolute: bool) -> tuple[Tensor, Tensor]:
    """Find the k best products, in no order, and their places in their classes.

    Rows are [rows, channels], classes are [way, candidates, channels], and each result is [rows,
    way, k].
    """
    way, candidates, channels = classes.shape
    values = rows.new_empty(len(rows), way, k)
    places = torch.empty_like(values, dtype=torch.int32)
    tensors = rows.contiguous(), classes.contiguous(), values, places
    search_kernel[triton.cdiv(len(rows), TILE["ROWS"]), way](
        *tensors, len(rows), candidates, channels, k, triton.next_power_of_2(k), absolute, **TILE
    )
    return values, places


@triton.jit  # type: ignore[untyped-decorator]
def gradient_kernel(  # type: ignore[no-untyped-def]
    rows,
    candidates,
    places,
    weights,
    row_grad,
    candidate_grad,
    row_count,
    pick_count,
    channel_count,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    """Add up the gradients of a tile of rows, over all their neighbours."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    has_row = row < row_count
    inside = has_row & (channel < channel_count)
    own = tl.load(rows + row * channel_count + channel, inside, 0.0)
    total = tl.zeros([ROWS, CHANNELS], tl.float32)
    for pick in range(pick_count):
        weight = tl.load(weights + row * pick_count + pick, has_row, 0.0)
        at = tl.load(places + row * pick_count + pick, has_row, 0) * channel_count + channel
        total += weight * tl.load(candidates + at, inside, 0.0)
        tl.atomic_add(candidate_grad + at, weight * own, inside, sem="relaxed")
    tl.store(row_grad + row * channel_count + channel, total, inside)


def gradients(
    rows: Tensor, candidates: Tensor, places: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute the gradients of the rows and the candidates, each of which is [n, channels].

    `places` and `weights` are [rows, picks]: each row's neighbours among the candidates, and the
    gradients of its products with them.
    """
    count, channels = rows.shape
    found = rows.new_empty(rows.shape), candidates.new_zeros(candidates.shape)
    given = (each.contiguous() for each in (rows, candidates, places, weights))
    grid = (
        triton.cdiv(count, GRADIENT_TILE["ROWS"]),
        triton.cdiv(channels, GRADIENT_TILE["CHANNELS"]),
    )
    gradient_kernel[grid](*given, *found, count, places.shape[1], channels, **GRADIENT_TILE)
    return found

"""Pairwise bilinear pooling: a comparative feature for each query and class."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..kernels.operations import run_low_rank, supports_low_rank
from .base import FeatureShape

Pooling = Literal["low_rank", "full_rank", "outer"]


class Projection(nn.Module):
    """A bias-free 1×1 convolution, batch norm and ReLU, as one matrix product.

    The batch statistics of a linear map follow from the mean and covariance of its input, which
    is narrow. So the norm is folded into the weights, and never passes over the wide output.
    """

    def __init__(self, channels: int, dim: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, dim, bias=False)
        self.norm = nn.BatchNorm1d(dim)

    def forward(self, maps: Tensor) -> Tensor:
        """Project [n, positions, channels] to [n, dim, positions], stored with `dim` outermost."""
        weight, shift = self.folded(maps)
        projected = torch.addmm(shift[:, None], weight, maps.flatten(0, 1).T)
        return projected.relu_().unflatten(1, maps.shape[:2]).transpose(0, 1)

    def by_position(self, maps: Tensor) -> Tensor:
        """Project as `forward` does, but store the result with `dim` innermost."""
        return F.linear(maps, *self.folded(maps)).relu_().mT

    def folded(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Fold the batch norm into the linear map, and return that map's weight and bias."""
        mean, variance = self._statistics(maps.flatten(0, 1))
        scale = self.norm.weight * torch.rsqrt(variance + self.norm.eps)
        return scale[:, None] * self.linear.weight, self.norm.bias - mean * scale

    def _statistics(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        norm, weight = self.norm, self.linear.weight
        assert norm.running_mean is not None and norm.running_var is not None
        if not self.training:
            return norm.running_mean, norm.running_var
        centre = rows.mean(0)
        centred = rows - centre
        covariance = centred.T @ centred / len(rows)
        mean = weight @ centre
        variance = ((weight @ covariance) * weight).sum(1).clamp_min(0)
        with torch.no_grad():
            assert norm.momentum is not None
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * len(rows) / max(len(rows) - 1, 1), norm.momentum)
        return mean, variance


class OuterPooling(nn.Module):
    """Equation 4, which is PABN's: the outer product of the two maps, over their positions.

    Every pooling takes maps [n, positions, channels], prepares each side once, and gives
    [queries, way, dim].
    """

    def __init__(self, shape: FeatureShape) -> None:
        super().__init__()
        self.dim = shape.channels**2

    def prepare_classes(self, maps: Tensor) -> Tensor:
        return maps / maps.shape[1]

    def prepare_queries(self, maps: Tensor) -> Tensor:
        return maps

    def forward(self, classes: Tensor, queries: Tensor) -> Tensor:
        return torch.einsum("qpa,wpb->qwab", queries, classes).flatten(2)

    def paired(self, classes: Tensor, queries: Tensor) -> Tensor:
        """Pool as `forward` does, where each query has classes of its own: [queries, way, ...]."""
        return (queries[:, None].mT @ classes).flatten(2)


class FullRankPooling(OuterPooling):
    """Equation 5, summed over positions with a learned weight for each.

    The sum of xᵀWy over positions is W's inner product with the sum of xyᵀ, so the matrices act
    once for a pair, and not once for each of its positions.
    """

    def __init__(self, shape: FeatureShape, dim: int) -> None:
        super().__init__(shape)
        self.dim = dim
        self.matrices = nn.Linear(shape.channels**2, dim, bias=False)
        self.position_weights = nn.Parameter(torch.ones(shape.positions))

    def prepare_classes(self, maps: Tensor) -> Tensor:
        return super().prepare_classes(maps) * self.position_weights[:, None]

    def forward(self, classes: Tensor, queries: Tensor) -> Tensor:
        return self.matrices(super().forward(classes, queries))

    def paired(self, classes: Tensor, queries: Tensor) -> Tensor:
        return self.matrices(super().paired(classes, queries))


class LowRankPooling(nn.Module):
    """Equation 6, summed over positions with a learned weight for each."""

    def __init__(self, shape: FeatureShape, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.query_projection = Projection(shape.channels, dim)
        self.class_projection = Projection(shape.channels, dim)
        self.position_weights = nn.Parameter(torch.ones(shape.positions))

    def prepare_classes(self, maps: Tensor) -> Tensor:
        weights = self.position_weights / len(self.position_weights)
        if self._is_fused(maps):
            return self.class_projection.by_position(maps) * weights
        return self.class_projection(maps) * weights

    def prepare_queries(self, maps: Tensor) -> Tensor:
        return maps if self._is_fused(maps) else self.query_projection(maps)

    def forward(self, classes: Tensor, queries: Tensor) -> Tensor:
        """Pool to [queries, way, dim]. The Hadamard product and the sum are one batched product."""
        if self._is_fused(queries):
            return run_low_rank(queries, *self.query_projection.folded(queries), classes.mT)
        pooled = torch.bmm(queries.transpose(0, 1), classes.permute(1, 2, 0))
        if pooled.requires_grad:
            # A permuted gradient would send bmm down its one-matrix-at-a-time path.
            pooled.register_hook(Tensor.contiguous)
        return pooled.permute(1, 2, 0)

    def paired(self, classes: Tensor, queries: Tensor) -> Tensor:
        if self._is_fused(queries):
            queries = self.query_projection.by_position(queries)
        return (classes * queries[:, None]).sum(3)

    def _is_fused(self, maps: Tensor) -> bool:
        """Whether queries are projected as they are pooled, which beats storing the projection."""
        return supports_low_rank(maps, self.query_projection.linear.weight)


def build_pooling(kind: Pooling, shape: FeatureShape, dim: int) -> OuterPooling | LowRankPooling:
    if kind == "outer":
        return OuterPooling(shape)
    return LowRankPooling(shape, dim) if kind == "low_rank" else FullRankPooling(shape, dim)

"""LRPABN's feature alignment: the position transform T, and the alignment losses.

Maps are [n, positions, channels]. A transform gives T, and `T.mT @ maps` is Equation 7.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import FeatureShape

AlignmentLoss = Literal["none", "niv", "cpt", "cos"]

_ORTHOGONALITY_WEIGHT = 1e-3
_KEY_WIDTH = 32
# The odds that a position keeps its own descriptor, before any training.
_ODDS_OF_STAYING = 9


class SharedTransform(nn.Module):
    """One matrix for all images, as the published parameter counts imply."""

    def __init__(self, shape: FeatureShape) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.eye(shape.positions))

    def forward(self) -> Tensor:
        return self.matrix


class PairwiseTransform(nn.Module):
    """A matrix for each query and class, as the paper's prose suggests.

    A two-layer network gives each descriptor a key. Each position of the query then takes a
    softmax mix of the class's descriptors, by the agreement of their keys.
    """

    def __init__(self, shape: FeatureShape) -> None:
        super().__init__()
        self.keys = nn.Sequential(
            nn.Linear(shape.channels, _KEY_WIDTH), nn.ReLU(), nn.Linear(_KEY_WIDTH, _KEY_WIDTH)
        )
        self.stay = nn.Parameter(torch.tensor(math.log(_ODDS_OF_STAYING * shape.positions)))

    def forward(self, classes: Tensor, queries: Tensor) -> Tensor:
        """Compute T as [queries, way, positions, positions]. Each of its columns adds up to one."""
        agreement = self.keys(queries)[:, None] @ self.keys(classes).mT
        identity = torch.eye(classes.shape[1], dtype=classes.dtype, device=classes.device)
        return (agreement + self.stay * identity).softmax(3).mT


def orthogonality_penalty(matrices: Tensor) -> Tensor:
    """Compute the weighted mean of ‖TTᵀ − I‖, for one matrix or for a batch of them."""
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    # Unlike a square root of squares, vector_norm has a zero gradient at zero, where T starts.
    norms = torch.linalg.vector_norm(matrices @ matrices.mT - identity, dim=(-2, -1))
    return _ORTHOGONALITY_WEIGHT * norms.mean()


def alignment_loss(kind: AlignmentLoss, classes: Tensor, queries: Tensor, *, unit: bool) -> Tensor:
    """Compute the mean misalignment of every query with every class.

    `classes` has a leading axis of queries if it was transformed for each. `niv` is Equation 8
    and `cpt` Equation 9; with `unit`, each side is first scaled to unit length. `cos` is one minus
    the cosine at each position. The mean over classes is taken first, so no pairs are made.
    """
    if kind == "cos":
        left, right = F.normalize(classes, dim=-1), F.normalize(queries, dim=-1)
        loss = 1 - (left.mean(-3) * right).sum(-1).mean()
        # On the scale of `niv`. Bare, it swamps the main loss and makes all features alike.
        return loss * 2 / queries[0].numel() if unit else loss
    left, right = (
        side.sum(-1) if kind == "cpt" else side.flatten(-2) for side in (classes, queries)
    )
    if unit:
        left, right = F.normalize(left, dim=-1), F.normalize(right, dim=-1)
    return left.square().mean() + right.square().mean() - 2 * (left.mean(-2) * right).mean()

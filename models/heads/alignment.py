"""LRPABN's feature alignment: the position transform and the alignment losses."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

AlignmentLoss = Literal["none", "niv", "cpt", "cos"]

_ORTHOGONALITY_WEIGHT = 1e-3


class SharedTransform(nn.Module):
    """Equation 7: one matrix T that rearranges the positions of every support map."""

    def __init__(self, positions: int) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.eye(positions))

    def forward(self, maps: Tensor) -> Tensor:
        """[n, positions, channels] to the same."""
        return self.matrix.T @ maps

    def penalty(self) -> Tensor:
        identity = torch.eye(len(self.matrix), device=self.matrix.device)
        # Unlike a square root of squares, vector_norm has a zero gradient at zero, where T starts.
        return _ORTHOGONALITY_WEIGHT * torch.linalg.vector_norm(
            self.matrix @ self.matrix.T - identity
        )


def alignment_loss(kind: AlignmentLoss, classes: Tensor, queries: Tensor, *, unit: bool) -> Tensor:
    """The mean misalignment of every query with every class; both are [n, positions, channels].

    `niv` is Equation 8 and `cpt` Equation 9; with `unit`, each side is first scaled to unit
    length. `cos` is one minus the cosine at each position. A mean over all pairs factors into
    means over each side, so no tensor of pairs is made.
    """
    if kind == "cos":
        left, right = (F.normalize(side, dim=2).mean(0) for side in (classes, queries))
        return 1 - (left * right).sum(1).mean()
    left, right = (side.sum(2) if kind == "cpt" else side.flatten(1) for side in (classes, queries))
    if unit:
        left, right = F.normalize(left, dim=1), F.normalize(right, dim=1)
    return left.square().mean() + right.square().mean() - 2 * (left.mean(0) * right.mean(0)).mean()

"""Scores that need no trained head, from which familiarity may be read.

A stored calibration names one, so what each computes must never change.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..calibration import EmbeddingScores
from ..heads.base import Head, Support
from ..methods.prototypes import CosinePrototypeHead
from .examples import embeddings

_AGREEMENT, _LENGTH = 0.5, 0.25


class AdjustedCosineHead(Head):
    """The cosine to a class's mean, less what makes it high for a stranger too.

    Examples that agree closely should be matched closely. And a long embedding is often of a
    photograph that is typical of some other class.
    """

    def prepare_support(self, support: Support) -> Tensor:
        means = Support(embeddings(support.features), support.counts).means()
        agreement = means.norm(dim=1, keepdim=True)
        return torch.cat(
            [F.normalize(means), -_AGREEMENT * agreement, torch.ones_like(agreement)], 1
        )

    def prepare_queries(self, features: Tensor) -> Tensor:
        means = features.mean((2, 3))
        length = means.norm(dim=1, keepdim=True).clamp_min(1e-12)
        return torch.cat([means / length, torch.ones_like(length), -_LENGTH * length.log()], 1)

    def compare(self, support: Tensor, queries: Tensor) -> Tensor:
        return queries @ support.T


EMBEDDING_HEADS: dict[EmbeddingScores, Head] = {
    "cosine": CosinePrototypeHead(),
    "adjusted_cosine": AdjustedCosineHead(),
}

"""Covariance metric network (Li et al., 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..heads.base import FeatureShape, Head, Support, descriptors
from .base import Method

_INITIAL_WEIGHT = 0.02


class CovaMNet(Method):
    """How well the query's descriptors follow the covariance of a class's."""

    name = "covamnet"

    def build_head(self, shape: FeatureShape) -> Head:
        return CovarianceHead(shape)


class CovarianceHead(Head):
    """qᵀΣq is never negative, so the original's LeakyReLU on it would change nothing."""

    def __init__(self, shape: FeatureShape) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0.5)
        self.position_weights = nn.Parameter(torch.full([shape.positions], _INITIAL_WEIGHT))

    def prepare_support(self, support: Support) -> Tensor:
        """Compute each class's covariance: [way, channels, channels]."""
        return torch.stack([_covariance(descriptors(shots)) for shots in support.by_class()])

    def prepare_queries(self, features: Tensor) -> Tensor:
        return F.normalize(descriptors(features), dim=1)

    def compare(self, support: Tensor, queries: Tensor) -> Tensor:
        def score(chunk: Tensor) -> Tensor:
            fits = (torch.einsum("qpa,wab->qpwb", chunk, support) * chunk[:, :, None]).sum(3)
            return self.dropout(fits).mT @ self.position_weights

        return self.in_chunks(score, queries, len(support) * queries[0].numel())


def _covariance(maps: Tensor) -> Tensor:
    rows = maps.flatten(0, 1)
    centred = rows - rows.mean(0)
    return centred.T @ centred / max(len(rows) - 1, 1)

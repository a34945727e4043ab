"""Adaptive task-aware local representation network (Dong et al., 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..heads.base import FeatureShape, Head, Support, unit_descriptors
from .base import Method

_LOWEST_THRESHOLD = 0.4
_SHARPNESS = 50.0
_SCALE = 30.0
_REDUCTION = 16


class ATLNet(Method):
    """Cosines between descriptors, under attention with a learned threshold."""

    name = "atlnet"

    def build_head(self, shape: FeatureShape) -> Head:
        return ThresholdAttentionHead(shape.channels)


class ThresholdAttentionHead(Head):
    """A prepared image is [2, positions, channels]: its unit descriptors, and ψ of them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.psi = nn.Sequential(
            nn.Conv2d(channels, channels, 1, bias=False),
            nn.BatchNorm2d(channels),
            nn.LeakyReLU(0.2, inplace=True),
        )
        hidden = max(1, channels // _REDUCTION)
        self.threshold = nn.Sequential(
            nn.Linear(channels, hidden), nn.LeakyReLU(0.2), nn.Linear(hidden, 1), nn.Sigmoid()
        )

    def prepare_support(self, support: Support) -> Support:
        """Prepare the examples as queries, with a row for each descriptor: [rows, 2, channels]."""
        images = self.prepare_queries(support.features)
        counts = tuple(count * images.shape[2] for count in support.counts)
        return Support(images.transpose(1, 2).flatten(0, 1), counts)

    def prepare_queries(self, features: Tensor) -> Tensor:
        return torch.stack([unit_descriptors(features), unit_descriptors(self.psi(features))], 1)

    def compare(self, support: Support, queries: Tensor) -> Tensor:
        def score(chunk: Tensor) -> Tensor:
            plain, keys = chunk.unbind(1)
            threshold = _LOWEST_THRESHOLD + (1 - _LOWEST_THRESHOLD) * self.threshold(keys)
            # One more entry on each side puts the threshold inside the matrix product.
            sharp = _SHARPNESS * torch.cat([keys, -threshold], 2)
            weighted, totals = [], []
            for rows in support.by_class():
                attention = (sharp @ F.pad(rows[:, 1], (0, 1), value=1).T).sigmoid_()
                # The weighted sum of cosines is the cosine with the weighted sum.
                # Both are means, so that a class gains nothing by having more examples.
                weighted.append((attention @ rows[:, 0] * plain).sum(2) / len(rows))
                totals.append(attention.mean(2))
            total = torch.stack(totals, 2).sum(2, keepdim=True).clamp_min(1e-15)
            return _SCALE * (torch.stack(weighted, 2) / total).mean(1)

        return self.in_chunks(score, queries, queries.shape[2] * max(support.counts))

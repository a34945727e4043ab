"""Feature map reconstruction network (Wertheimer et al., 2021)."""

import torch
from torch import Tensor, nn

from ..encoders import CHANNELS, EncoderName
from ..heads.base import FeatureShape, Head, Support, descriptors
from .base import Method


class FRN(Method):
    """The error in rebuilding the query's descriptors from a class's, by ridge regression."""

    name = "frn"

    encoder: EncoderName = "conv4"

    def build_head(self, shape: FeatureShape) -> Head:
        return RidgeHead(shape.channels)


class RidgeHead(Head):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.log_lambda = nn.Parameter(torch.zeros(()))
        self.log_rho = nn.Parameter(torch.zeros(()))
        # A wider encoder's errors are shrunk to the size of Conv-4's.
        self.shrink = CHANNELS / channels
        self.scale = nn.Parameter(torch.ones(()))

    def prepare_support(self, support: Support) -> Tensor:
        """Compute each class's I − ρ(SᵀS + λI)⁻¹SᵀS, which takes a descriptor to its error."""
        classes = [descriptors(shots).flatten(0, 1) for shots in support.by_class()]
        grams = torch.stack([rows.T @ rows for rows in classes])
        channels = grams.shape[1]
        identity = torch.eye(channels, device=grams.device)
        ridges = torch.stack([len(rows) / channels * self.log_lambda.exp() for rows in classes])
        # Unlike `solve`, this does not wait for a GPU to say whether it went well.
        hats = torch.linalg.solve_ex(
            grams + (ridges[:, None, None] + 1e-6) * identity, grams
        ).result
        return identity - self.log_rho.exp() * hats

    def prepare_queries(self, features: Tensor) -> Tensor:
        return descriptors(features)

    def compare(self, support: Tensor, queries: Tensor) -> Tensor:
        def score(chunk: Tensor) -> Tensor:
            errors = torch.einsum("qpa,wab->qpwb", chunk, support).square().sum(3).mean(1)
            return -self.scale * self.shrink * errors

        return self.in_chunks(score, queries, len(support) * queries[0].numel())

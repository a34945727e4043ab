"""Piecewise classifier mappings (Wei et al., 2019), reconstructed from its outline."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..encoders import EncoderName
from ..heads.base import FeatureShape, Head, Support, descriptors, root_normalised
from .base import Method

_HIDDEN = 64
# Bilinear features have no negative entry, so their cosines all lie close to one.
_INITIAL_SCALE = 50.0


class PCM(Method):
    """A classifier built piece by piece from a class's self-bilinear feature (a reconstruction)."""

    name = "pcm"

    encoder: EncoderName = "conv64"

    def build_head(self, shape: FeatureShape) -> Head:
        return PiecewiseHead(shape.channels)


class PiecewiseHead(Head):
    """Each column has a two-layer network of its own, whose output is added to the column."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.randn(channels, channels, _HIDDEN) / math.sqrt(channels))
        self.bias = nn.Parameter(torch.zeros(channels, 1, _HIDDEN))
        # At zero, so that the classifier starts as the class's own feature.
        self.second = nn.Parameter(torch.zeros(channels, _HIDDEN, channels))
        self.scale = nn.Parameter(torch.tensor(_INITIAL_SCALE))

    def prepare_support(self, support: Support) -> Tensor:
        """Build each class's classifier: [way, channels²]."""
        channels = len(self.first)
        means = Support(self.prepare_queries(support.features), support.counts).means()
        # [column, way, channels], with entries near one.
        columns = channels * means.unflatten(1, (channels, channels)).transpose(0, 1)
        pieces = columns + F.elu(columns @ self.first + self.bias) @ self.second
        return self.scale * F.normalize(pieces.transpose(0, 1).flatten(1))

    def prepare_queries(self, features: Tensor) -> Tensor:
        rows = descriptors(features)
        return root_normalised((rows.mT @ rows).flatten(1) / rows.shape[1])

    def compare(self, support: Tensor, queries: Tensor) -> Tensor:
        return queries @ support.T

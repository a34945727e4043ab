"""Matching network (Vinyals et al., 2016), without its LSTMs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..encoders import EncoderName
from ..heads.base import FeatureShape, Head, Support
from .base import Method

_INITIAL_SCALE = 10.0


class MatchingNet(Method):
    """A softmax over the cosines to every support image, summed by class."""

    name = "matchingnet"

    encoder: EncoderName = "conv4"

    def build_head(self, shape: FeatureShape) -> Head:
        return MatchingHead()


class MatchingHead(Head):
    """The softmax of its logits is each class's share of the attention."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(_INITIAL_SCALE))

    def prepare_support(self, support: Support) -> Support:
        return Support(self.prepare_queries(support.features), support.counts)

    def prepare_queries(self, features: Tensor) -> Tensor:
        return F.normalize(features.flatten(1))

    def compare(self, support: Support, queries: Tensor) -> Tensor:
        cosines = Support(self.scale * support.features @ queries.T, support.counts)
        return torch.stack([shots.logsumexp(0) for shots in cosines.by_class()], 1)

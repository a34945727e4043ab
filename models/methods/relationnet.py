"""Relation network (Sung et al., 2018)."""

from torch import Tensor, nn

from ..encoders import CHANNELS, EncoderName
from ..heads.base import FeatureShape, Head, Reduction, Support, squared_error
from .base import Method

_HIDDEN = 8
# The smallest map that two unpadded convolutions and two poolings leave anything of.
_UNPADDED_SIDE = 10


class RelationNet(Method):
    """A small convolutional network on the joined query and class maps."""

    name = "relationnet"

    encoder: EncoderName = "conv64"
    merge_shots: Reduction = "mean"  # how a class's examples become one map; the paper sums them

    def build_head(self, shape: FeatureShape) -> Head:
        return RelationHead(shape, self.merge_shots)


class RelationHead(Head):
    """A convolution of two joined maps is the sum of one on each, so that is done once an image."""

    def __init__(self, shape: FeatureShape, merge_shots: Reduction) -> None:
        super().__init__()
        self.merge_shots = merge_shots
        padded = min(shape.height, shape.width) < _UNPADDED_SIDE
        self.class_half = nn.Conv2d(shape.channels, CHANNELS, 3, padding=int(padded))
        self.query_half = nn.Conv2d(shape.channels, CHANNELS, 3, padding=int(padded), bias=False)

        def rest_of_block() -> list[nn.Module]:
            return [nn.BatchNorm2d(CHANNELS), nn.MaxPool2d(2, ceil_mode=padded), nn.ReLU()]

        def left_of(side: int) -> int:
            return (side + 3) // 4 if padded else ((side - 2) // 2 - 2) // 2

        self.relation = nn.Sequential(
            *rest_of_block(),
            nn.Conv2d(CHANNELS, CHANNELS, 3, padding=int(padded)),
            *rest_of_block(),
            nn.Flatten(),
            nn.Linear(CHANNELS * left_of(shape.height) * left_of(shape.width), _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, 1),
        )

    def prepare_support(self, support: Support) -> Tensor:
        return self.class_half(support.merged(self.merge_shots))

    def prepare_queries(self, features: Tensor) -> Tensor:
        return self.query_half(features)

    def compare(self, support: Tensor, queries: Tensor) -> Tensor:
        def score(chunk: Tensor) -> Tensor:
            pairs = chunk.permute(0, 2, 3, 1)[:, None] + support.permute(0, 2, 3, 1)
            return self.relation(pairs.flatten(0, 1).permute(0, 3, 1, 2)).view(pairs.shape[:2])

        return self.in_chunks(score, queries, support.numel())

    def loss(self, support: Support, queries: Tensor, labels: Tensor) -> Tensor:
        return squared_error(self(support, queries), labels)

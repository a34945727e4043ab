"""Prototypical network (Snell et al., 2017)."""

from torch import Tensor

from ..encoders import EncoderName
from ..heads.base import FeatureShape, Head, Reduction, Support
from .base import Method

# The raw sum over hundreds of entries saturates the softmax, and learns much more slowly.
_SCALE = 10.0


class ProtoNet(Method):
    """The squared distance to each class's mean."""

    name = "protonet"

    encoder: EncoderName = "conv4"
    score: Reduction = "mean"  # a scaled mean, or the paper's sum

    def build_head(self, shape: FeatureShape) -> Head:
        return PrototypeHead(
            1 if self.score == "sum" else _SCALE / (shape.channels * shape.positions)
        )


class PrototypeHead(Head):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def prepare_support(self, support: Support) -> Tensor:
        return support.means().flatten(1)

    def prepare_queries(self, features: Tensor) -> Tensor:
        return features.flatten(1)

    def compare(self, support: Tensor, queries: Tensor) -> Tensor:
        def score(chunk: Tensor) -> Tensor:
            # Subtracted first: ‖q‖² − 2qs + ‖s‖² would lose the small gaps between classes.
            return -self.scale * (chunk[:, None] - support).square().sum(2)

        return self.in_chunks(score, queries, support.numel())

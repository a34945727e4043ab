"""Plain cosine prototypes: the score to beat on a pretrained encoder."""

from torch import Tensor
from torch.nn import functional as F

from ..encoders import EncoderName
from ..heads.base import FeatureShape, Head, Support
from .base import Method

COSINE_SCALE = 10.0


class Prototypes(Method):
    """The cosine to each class's mean embedding. Its head has nothing to learn."""

    name = "prototypes"

    encoder: EncoderName = "conv4"

    def build_head(self, shape: FeatureShape) -> Head:
        return CosinePrototypeHead()


class CosinePrototypeHead(Head):
    def prepare_support(self, support: Support) -> Tensor:
        return F.normalize(Support(self.prepare_queries(support.features), support.counts).means())

    def prepare_queries(self, features: Tensor) -> Tensor:
        return F.normalize(features.mean((2, 3)))

    def compare(self, support: Tensor, queries: Tensor) -> Tensor:
        return COSINE_SCALE * queries @ support.T

"""Deep nearest neighbour neural network (Li et al., 2019)."""

from pydantic import Field
from torch import Tensor

from ..heads.base import FeatureShape, Head, Reduction, Support, unit_descriptors
from ..heads.neighbours import nearest_products, require_descriptors
from .base import Method

# A constant, so that DN4 still has no parameter outside its encoder.
_SCALE = 30.0


class DN4(Method):
    """Each query descriptor's largest cosines with a class's descriptors."""

    name = "dn4"

    k: int = Field(3, ge=1)  # the neighbours of each query descriptor
    score: Reduction = "mean"  # a scaled mean, or the paper's sum

    def build_head(self, shape: FeatureShape) -> Head:
        require_descriptors(self.k, shape)
        return CosineNeighbourHead(self.k, self.score)


class CosineNeighbourHead(Head):
    def __init__(self, k: int, score: Reduction) -> None:
        super().__init__()
        self.k, self.score = k, score

    def prepare_support(self, support: Support) -> Support:
        return Support(unit_descriptors(support.features), support.counts)

    def prepare_queries(self, features: Tensor) -> Tensor:
        return unit_descriptors(features)

    def compare(self, support: Support, queries: Tensor) -> Tensor:
        cosines = nearest_products(support, queries, self.k)
        return cosines.sum((1, 3)) if self.score == "sum" else _SCALE * cosines.mean((1, 3))

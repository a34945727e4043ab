"""Our own method, in which all four search axes act on one model."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from ..heads.base import FeatureShape, Head, Objective, Support
from ..heads.bilinear import AlignmentUpdate, BilinearHead, BilinearSettings
from ..heads.projected import ProjectedHead, ProjectedSettings
from .base import Method


class Hybrid(ProjectedSettings, BilinearSettings, Method):
    """LRPABN's bilinear score plus NDPNet's nearest-neighbour score, on one encoder."""

    name = "hybrid"

    alignment_update: AlignmentUpdate = "joint"
    bilinear_weight: float = Field(1.0, ge=0)  # the weight of LRPABN's score beside NDPNet's

    def build_head(self, shape: FeatureShape) -> Head:
        return HybridHead(
            BilinearHead(shape, self), ProjectedHead(shape, self), self.bilinear_weight
        )


class HybridHead(Head):
    """Cross-entropy trains the sum. The bilinear head also keeps its own losses."""

    def __init__(self, bilinear: BilinearHead, projected: ProjectedHead, weight: float) -> None:
        super().__init__()
        self.bilinear, self.projected, self.weight = bilinear, projected, weight

    def prepare_support(self, support: Support) -> tuple[Tensor, Support]:
        return self.bilinear.prepare_support(support), self.projected.prepare_support(support)

    def compare(self, support: tuple[Tensor, Support], queries: Tensor) -> Tensor:
        relations = self.bilinear.compare(support[0], self.bilinear.prepare_queries(queries))
        matches = self.projected.compare(support[1], self.projected.prepare_queries(queries))
        return matches + self.weight * relations

    def loss(self, support: Support, queries: Tensor, labels: Tensor) -> Tensor:
        relations, penalties = self.bilinear.logits_and_penalties(support, queries)
        logits = self.projected(support, queries) + self.weight * relations
        own = self.bilinear.relation_loss(relations, labels)
        return F.cross_entropy(logits, labels) + own + penalties

    def objectives(self) -> list[Objective]:
        return [*self.bilinear.objectives()[:-1], self.loss]

    def curves(self) -> dict[str, float]:
        return self.projected.curves()

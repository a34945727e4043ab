"""The pairwise bilinear head of LRPABN (Huang et al.): align, pool, compare."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ..settings import Settings
from .alignment import AlignmentLoss, SharedTransform, alignment_loss
from .base import FeatureShape, Head, Objective, Support, descriptors, squared_error
from .pooling import LowRankPooling

_HIDDEN = 64
# Keeps the square root's gradient finite where a pooled feature is zero.
_EPSILON = 1e-8


class BilinearSettings(Settings):
    bilinear_dim: int = Field(512, ge=1, le=16384)
    transform: Literal["none", "shared"] = "shared"
    alignment_loss: AlignmentLoss = "cpt"
    alignment_weight: float = Field(1.0, ge=0)
    alignment_scale: Literal["unit", "literal"] = "unit"
    alignment_update: Literal["separate", "joint"] = "separate"
    merge_shots: Literal["mean", "sum"] = "mean"


class BilinearHead(Head):
    """Its logits are the comparator's output before the sigmoid."""

    def __init__(self, shape: FeatureShape, settings: BilinearSettings) -> None:
        super().__init__()
        self.settings = settings
        shared = settings.transform == "shared"
        self.transform = SharedTransform(shape.positions) if shared else None
        self.pooling = LowRankPooling(shape, settings.bilinear_dim)
        self.comparator = nn.Sequential(
            nn.Linear(self.pooling.dim, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1)
        )

    def prepare_support(self, support: Support) -> Support:
        classes = self.pooling.prepare_classes(self._class_maps(support))
        return Support(classes, (1,) * support.way)

    def prepare_queries(self, features: Tensor) -> Tensor:
        return self.pooling.prepare_queries(descriptors(features))

    def compare(self, support: Support, queries: Tensor) -> Tensor:
        pooled = self.pooling(support.features, queries).contiguous()
        rooted = pooled.sign() * (pooled.abs() + _EPSILON).sqrt()
        return self.comparator(F.normalize(rooted, dim=2)).squeeze(2)

    def loss(self, support: Support, queries: Tensor, labels: Tensor) -> Tensor:
        loss = squared_error(self(support, queries), labels)
        if self.transform is not None:
            loss = loss + self.transform.penalty()
        if self._aligns("joint"):
            loss = loss + self.misalignment(support, queries, labels)
        return loss

    def misalignment(self, support: Support, queries: Tensor, labels: Tensor) -> Tensor:
        """The weighted alignment loss. It covers all pairs, whatever their labels."""
        return self.settings.alignment_weight * alignment_loss(
            self.settings.alignment_loss,
            self._class_maps(support),
            descriptors(queries),
            unit=self.settings.alignment_scale == "unit",
        )

    def objectives(self) -> list[Objective]:
        return [self.misalignment, self.loss] if self._aligns("separate") else [self.loss]

    def _aligns(self, update: str) -> bool:
        settings = self.settings
        active = settings.alignment_loss != "none" and settings.alignment_weight > 0
        return active and settings.alignment_update == update

    def _class_maps(self, support: Support) -> Tensor:
        """[way, positions, channels]: each class's shots merged, then rearranged by T."""
        merged = support.sums() if self.settings.merge_shots == "sum" else support.means()
        maps = descriptors(merged)
        return maps if self.transform is None else self.transform(maps)

"""The pairwise bilinear head of LRPABN and PABN (Huang et al.): align, pool, compare."""

from functools import partial
from typing import Literal

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ..settings import Settings
from .alignment import (
    AlignmentLoss,
    PairwiseTransform,
    SharedTransform,
    alignment_loss,
    orthogonality_penalty,
)
from .base import (
    FeatureShape,
    Head,
    Objective,
    Reduction,
    Support,
    descriptors,
    root_normalised,
    squared_error,
)
from .pooling import Pooling, build_pooling

Transform = Literal["none", "shared", "pairwise"]
AlignmentUpdate = Literal["separate", "joint"]

_HIDDEN = 64
_LOGIT_SCALE = 5.0  # the comparator reads a unit vector, so its logits start close together
_TRANSFORMS = {"shared": SharedTransform, "pairwise": PairwiseTransform}


class BilinearSettings(Settings):
    pooling: Pooling = "low_rank"  # `outer` is LRPABN's Equation 4, `full_rank` 5 and `low_rank` 6
    # The pooled feature's length, which `outer` ignores.
    bilinear_dim: int = Field(512, ge=1, le=16384)
    # How a class's map is aligned. `shared` is one matrix for all images (Equation 7), and
    # `pairwise` predicts one for each query and class, which is slower.
    transform: Transform = "shared"
    alignment_loss: AlignmentLoss = "cpt"  # `niv` is Equation 8, and `cpt` Equation 9
    alignment_weight: float = Field(1.0, ge=0)  # the alignment loss's weight
    # `unit` scales each side to unit length before that loss. `literal` follows the paper.
    alignment_scale: Literal["unit", "literal"] = "unit"
    # With `separate`, that loss makes an update of its own first, as in the paper. `joint` makes
    # one update of both losses, which is quicker.
    alignment_update: AlignmentUpdate = "separate"
    merge_shots: Reduction = "mean"  # how a class's examples become one map; the paper sums them
    # The main loss. `squared_error` is the paper's. `cross_entropy` is ours, and learns sooner.
    relation_loss: Literal["squared_error", "cross_entropy"] = "squared_error"


class BilinearHead(Head):
    """LRPABN's head. Its logits are the comparator's output before the sigmoid."""

    def __init__(self, shape: FeatureShape, settings: BilinearSettings) -> None:
        super().__init__()
        self.settings = settings
        # A transform for each pair leaves nothing to prepare ahead of the pair.
        self._pairwise = settings.transform == "pairwise"
        transform = _TRANSFORMS.get(settings.transform)
        self.transform = transform(shape) if transform else None
        self.pooling = build_pooling(settings.pooling, shape, settings.bilinear_dim)
        self.comparator = nn.Sequential(
            nn.Linear(self.pooling.dim, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1)
        )

    def prepare_support(self, support: Support) -> Tensor:
        classes = self._class_maps(support)
        if self._pairwise:
            return classes
        return self.pooling.prepare_classes(self._aligned(classes)[0])

    def prepare_queries(self, features: Tensor) -> Tensor:
        maps = descriptors(features)
        return maps if self._pairwise else self.pooling.prepare_queries(maps)

    def compare(self, support: Tensor, queries: Tensor) -> Tensor:
        if not self._pairwise:
            return self._relation(self.pooling(support, queries))
        way, positions, _ = support.shape
        cost = way * positions * max(positions, self.settings.bilinear_dim)
        return self.in_chunks(partial(self._compare_pairwise, support), queries, cost)

    def loss(self, support: Support, queries: Tensor, labels: Tensor) -> Tensor:
        logits, penalties = self.logits_and_penalties(support, queries)
        return self.relation_loss(logits, labels) + penalties

    def relation_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.settings.relation_loss == "squared_error":
            return squared_error(logits, labels)
        return F.cross_entropy(_LOGIT_SCALE * logits, labels)

    def logits_and_penalties(self, support: Support, features: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the logits, and T's penalty plus any alignment loss that shares their update."""
        queries = descriptors(features)
        classes, matrices = self._aligned(self._class_maps(support), queries)
        penalties = queries.new_zeros(()) if matrices is None else orthogonality_penalty(matrices)
        if self.aligns("joint"):
            penalties = penalties + self._weighted_alignment(classes, queries)
        return self._logits(classes, queries), penalties

    def misalignment(self, support: Support, features: Tensor, labels: Tensor) -> Tensor:
        """Compute the weighted alignment loss over all pairs, whatever their labels."""
        queries = descriptors(features)
        classes, _ = self._aligned(self._class_maps(support), queries)
        return self._weighted_alignment(classes, queries)

    def objectives(self) -> list[Objective]:
        return [self.misalignment, self.loss] if self.aligns("separate") else [self.loss]

    def aligns(self, update: AlignmentUpdate) -> bool:
        """Whether there is an alignment loss, and it has this kind of update."""
        settings = self.settings
        active = settings.alignment_loss != "none" and settings.alignment_weight > 0
        return active and settings.alignment_update == update

    def _class_maps(self, support: Support) -> Tensor:
        return descriptors(support.merged(self.settings.merge_shots))

    def _aligned(
        self, classes: Tensor, queries: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the aligned classes and T. A pairwise T gives both a leading axis of queries."""
        if self.transform is None:
            return classes, None
        matrices = self.transform(classes, queries) if self._pairwise else self.transform()
        return matrices.mT @ classes, matrices

    def _compare_pairwise(self, classes: Tensor, queries: Tensor) -> Tensor:
        return self._logits(self._aligned(classes, queries)[0], queries)

    def _logits(self, classes: Tensor, queries: Tensor) -> Tensor:
        """Pool and compare maps that are aligned already."""
        pooling = self.pooling
        if not self._pairwise:
            pooled = pooling(pooling.prepare_classes(classes), pooling.prepare_queries(queries))
            return self._relation(pooled)
        pairs = pooling.prepare_classes(classes.flatten(0, 1)).unflatten(0, classes.shape[:2])
        return self._relation(pooling.paired(pairs, pooling.prepare_queries(queries)))

    def _relation(self, pooled: Tensor) -> Tensor:
        return self.comparator(root_normalised(pooled.contiguous())).squeeze(2)

    def _weighted_alignment(self, classes: Tensor, queries: Tensor) -> Tensor:
        settings = self.settings
        unit = settings.alignment_scale == "unit"
        loss = alignment_loss(settings.alignment_loss, classes, queries, unit=unit)
        return settings.alignment_weight * loss

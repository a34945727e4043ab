"""NDPNet's head: nearest neighbours among descriptors after a non-linear projection."""

import math
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ..settings import Settings
from .base import FeatureShape, Head, Reduction, Support, descriptors
from .neighbours import nearest_products, require_descriptors

# Without it, the power's gradient at zero is NaN.
_EPSILON = 1e-6
_VARIANCE_EPSILON = 1e-5
_INITIAL_SCALE = 10.0


class ProjectedSettings(Settings):
    k: int = Field(1, ge=1)  # the neighbours of each query descriptor
    alpha: float = Field(1.0, gt=0)  # the first factor's starting value
    beta: float = Field(1.0, gt=0)  # the second factor's starting value
    learn_factors: bool = True  # whether the two factors are trained
    projection: bool = True  # whether the non-linear function is applied at all
    # With `side`, alpha is for queries and beta for the support. With `sign`, alpha is for positive
    # entries and beta for negative ones.
    factors_by: Literal["side", "sign"] = "side"
    # Standardise over a descriptor's entries, over a channel's positions, or not at all.
    standardise: Literal["descriptor", "channel", "none"] = "descriptor"
    # How descriptors are compared. `gaussian` is exp(−‖q − s‖² / 2 kernel_width²).
    similarity: Literal["inner", "cosine", "gaussian"] = "inner"
    kernel_width: float = Field(4.0, gt=0)  # the width of the `gaussian` similarity
    # `absolute` ranks and scores neighbours by magnitude. `absolute_rank` ranks them by magnitude,
    # and scores them with their sign.
    ranking: Literal["signed", "absolute", "absolute_rank"] = "signed"
    score: Reduction = "mean"  # a mean with a learned scale, or the raw sum


class ProjectedHead(Head):
    """A head that standardises each descriptor, raises it to α (queries) or β, and then matches."""

    def __init__(self, shape: FeatureShape, settings: ProjectedSettings) -> None:
        super().__init__()
        require_descriptors(settings.k, shape)
        self.settings = settings
        self._learns_factors = learn = settings.learn_factors and settings.projection
        # As logarithms, so that the factors stay positive.
        self.log_alpha, self.log_beta = (
            nn.Parameter(torch.tensor(math.log(factor)), requires_grad=learn)
            for factor in (settings.alpha, settings.beta)
        )
        self.scale = nn.Parameter(torch.tensor(_INITIAL_SCALE), settings.score == "mean")

    @property
    def ranks_by_magnitude(self) -> bool:
        # A kernel is positive, so it is its own absolute value.
        return self.settings.ranking != "signed" and self.settings.similarity != "gaussian"

    def prepare_support(self, support: Support) -> Support:
        rows = self._project(support.features, self.log_beta)
        if self.settings.similarity == "gaussian":
            half_square = _half_square(rows)
            rows = torch.cat([rows, -half_square, torch.ones_like(half_square)], 2)
        return Support(rows, support.counts)

    def prepare_queries(self, features: Tensor) -> Tensor:
        rows = self._project(features, self.log_alpha)
        if self.settings.similarity == "gaussian":
            # With the support's two extra entries, an inner product is −‖q − s‖² / 2.
            half_square = _half_square(rows)
            rows = torch.cat([rows, torch.ones_like(half_square), -half_square], 2)
        return rows

    def compare(self, support: Support, queries: Tensor) -> Tensor:
        settings = self.settings
        gaussian = settings.similarity == "gaussian"
        similarities = nearest_products(support, queries, settings.k, self.ranks_by_magnitude)
        if gaussian:
            similarities = (similarities / settings.kernel_width**2).exp()
        elif settings.ranking == "absolute":
            similarities = similarities.abs()
        if settings.score == "sum":
            return similarities.sum((1, 3))
        largest = queries.shape[2] if settings.similarity == "inner" else 1
        return similarities.mean((1, 3)) * (self.scale / largest)

    def curves(self) -> dict[str, float]:
        if not self._learns_factors:
            return {}
        return {
            "learned_alpha": self.log_alpha.exp().item(),
            "learned_beta": self.log_beta.exp().item(),
        }

    def _project(self, features: Tensor, log_factor: Tensor) -> Tensor:
        """Standardise each descriptor a, and return sign(a)(|a| + ε)^factor."""
        settings, rows = self.settings, descriptors(features)
        if settings.standardise == "descriptor":
            rows = F.layer_norm(rows, rows.shape[2:], eps=_VARIANCE_EPSILON)
        elif settings.standardise == "channel":
            variance, mean = torch.var_mean(rows, 1, correction=0, keepdim=True)
            rows = (rows - mean) * (variance + _VARIANCE_EPSILON).rsqrt()
        if settings.projection:
            factor = log_factor.exp()
            if settings.factors_by == "sign":
                factor = torch.where(rows > 0, self.log_alpha.exp(), self.log_beta.exp())
            # exp and log are vectorised, and `pow` with a learned exponent is much slower.
            rows = rows.sign() * ((rows.abs() + _EPSILON).log() * factor).exp()
        return F.normalize(rows, dim=2) if settings.similarity == "cosine" else rows


def _half_square(rows: Tensor) -> Tensor:
    return rows.square().sum(2, keepdim=True) / 2

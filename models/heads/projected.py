"""NDPNet's head: nearest neighbours among descriptors after a non-linear projection."""

import math
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError
from ..settings import Settings
from .base import FeatureShape, Head, Support, descriptors
from .neighbours import nearest_products

# Without it, the power's gradient at zero is NaN.
_EPSILON = 1e-6
_INITIAL_SCALE = 10.0


class ProjectedSettings(Settings):
    k: int = Field(1, ge=1)
    alpha: float = Field(1.0, gt=0)
    beta: float = Field(1.0, gt=0)
    learn_factors: bool = True
    ranking: Literal["signed", "absolute"] = "signed"


class ProjectedHead(Head):
    """Standardises each descriptor, raises it to α (queries) or β (support), then matches."""

    def __init__(self, shape: FeatureShape, settings: ProjectedSettings) -> None:
        super().__init__()
        if settings.k > shape.positions:
            raise InputError(
                f"k={settings.k} is more than the {shape.positions} descriptors of an image at "
                "this size. Lower k, or pack at a larger --size."
            )
        self.settings = settings
        # As logarithms, so that the factors stay positive.
        self.log_alpha, self.log_beta = (
            nn.Parameter(torch.tensor(math.log(factor)), requires_grad=settings.learn_factors)
            for factor in (settings.alpha, settings.beta)
        )
        self.scale = nn.Parameter(torch.tensor(_INITIAL_SCALE))

    def prepare_support(self, support: Support) -> Support:
        return Support(_project(support.features, self.log_beta), support.counts)

    def prepare_queries(self, features: Tensor) -> Tensor:
        return _project(features, self.log_alpha)

    def compare(self, support: Support, queries: Tensor) -> Tensor:
        absolute = self.settings.ranking == "absolute"
        products = nearest_products(support, queries, self.settings.k, absolute)
        if absolute:
            products = products.abs()
        return products.mean((1, 3)) * (self.scale / queries.shape[2])

    def curves(self) -> dict[str, float]:
        if not self.settings.learn_factors:
            return {}
        return {
            "learned_alpha": self.log_alpha.exp().item(),
            "learned_beta": self.log_beta.exp().item(),
        }


def _project(features: Tensor, log_factor: Tensor) -> Tensor:
    """[n, positions, channels]: sign(a)(|a| + ε)^factor of the standardised descriptors."""
    standard = F.layer_norm(descriptors(features), features.shape[1:2])
    # exp and log are vectorised, and `pow` with a learned exponent is several times slower.
    return standard.sign() * ((standard.abs() + _EPSILON).log() * log_factor.exp()).exp()

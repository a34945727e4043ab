"""What a model's validation classes say of its scores: how they grow with a class's size, and
how high they are for a photograph of a known class."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

EmbeddingScores = Literal["cosine", "adjusted_cosine"]
Scores = Literal["head"] | EmbeddingScores

KEEP_KNOWN = 0.95
# The quantiles that are stored. They are closest together where thresholds lie.
LEVELS = (0.005, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 0.95)


class SizeCorrection(BaseModel, frozen=True):
    """A class with more examples scores higher. Its offset is taken off its score."""

    sizes: list[int]
    offsets: list[float]

    def parts(self, count: int) -> tuple[int, int]:
        """Count a class's parts, so that none is above the largest size, and give their size."""
        parts = math.ceil(count / self.sizes[-1])
        return parts, math.ceil(count / parts)

    def offset(self, size: int) -> float:
        return float(np.interp(np.log(size), np.log(self.sizes), self.offsets))


class FamiliarityRule(BaseModel, frozen=True):
    """The best class's score, less `contrast` times a soft mean of the other classes'."""

    scores: Scores
    correction: SizeCorrection
    contrast: float
    temperature: float

    def evidence(self, logits: Tensor) -> Tensor:
        """Turn corrected logits [..., way] into evidence, by a mean that suits any way."""
        best, place = logits.max(-1, keepdim=True)
        if not self.contrast:
            return best[..., 0]
        others = (logits / self.temperature).scatter(-1, place, -torch.inf).logsumexp(-1)
        mean = self.temperature * (others - math.log(logits.shape[-1] - 1))
        return best[..., 0] - self.contrast * mean


class Calibration(BaseModel, frozen=True):
    correction: SizeCorrection | None  # None if a class's score depends on the other classes
    rule: FamiliarityRule
    ways: list[int]
    known: list[list[list[float]]]  # the evidence for known photographs, by way, size and level

    def known_quantiles(self, way: int, size: int) -> NDArray[np.float64]:
        """Give the quantiles at `LEVELS`. Beyond the fitted ways and sizes, use the nearest."""
        by_way, by_size = _weights(way, self.ways), _weights(size, self.rule.correction.sizes)
        return np.einsum("w,s,wsl->l", by_way, by_size, np.array(self.known))


def _weights(value: int, fitted: Sequence[int]) -> list[float]:
    """Give the weights of linear interpolation on a log scale."""
    return [float(np.interp(np.log(value), np.log(fitted), row)) for row in np.eye(len(fitted))]

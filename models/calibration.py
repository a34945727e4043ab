"""What is known of a model's scores: how they grow with a class's size, and how high they are for
a photograph of a known class."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel
from torch import Tensor

from .methods.prototypes import COSINE_SCALE

EmbeddingScores = Literal["cosine", "adjusted_cosine"]
Scores = Literal["head"] | EmbeddingScores

KEEP_KNOWN = 0.95
# The quantiles that are stored. They are closest together where thresholds lie.
LEVELS = (0.005, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 0.95)
NORMAL = np.array([statistics.NormalDist().inv_cdf(level) for level in LEVELS])
# A deviate is a place among known photographs, in standard deviations. Beyond the stored quantiles
# it goes on in a straight line, since a gallery's photographs may lie far from the model's own.
_DEVIATES = np.array([-1000, *NORMAL, 1000])

_ROUGH_SIZES = [1, 2, 3, 5, 10, 20, 50, 1000]
_ROUGH_SPREAD = 0.7  # of the log-odds of the cosine between two photographs of one class


class SizeCorrection(BaseModel, frozen=True):
    """A class with more examples scores higher. Its offset is taken off its score."""

    sizes: list[int]
    offsets: list[float]

    def parts(self, count: int) -> tuple[int, int]:
        """Count a class's parts, so that none is above the largest size, and give their size."""
        parts = math.ceil(count / self.sizes[-1])
        return parts, math.ceil(count / parts)

    def offset(self, size: int) -> float:
        """Give the offset of a class of this size, which is that of its parts."""
        return float(np.interp(np.log(self.parts(size)[1]), np.log(self.sizes), self.offsets))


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

    def evidence_at(self, deviates: ArrayLike, way: int, size: int) -> NDArray[np.float64]:
        """Give the evidence at these deviates, for a class of this size among so many."""
        return np.interp(np.asarray(deviates), _DEVIATES, self._edges(way, size))

    def deviate_of(self, evidence: float, way: int, size: int) -> float:
        return float(np.interp(evidence, self._edges(way, size), _DEVIATES))

    def _edges(self, way: int, size: int) -> NDArray[np.float64]:
        """Give the evidence at `_DEVIATES`. Beyond the fitted ways and sizes, use the nearest."""
        correction = self.rule.correction
        by_size = _weights(correction.parts(size)[1], correction.sizes)
        known = np.einsum("w,s,wsl->l", _weights(way, self.ways), by_size, np.array(self.known))
        return with_tails(known, _DEVIATES[-1])


class GalleryFit(BaseModel, frozen=True):
    """Where a gallery's own known photographs lie on the scale of its model's `Calibration`."""

    deviates: list[float]  # at `LEVELS`
    photographs: int  # that it was fitted on
    is_from_field: bool = False  # or else from the examples
    temperature: float | None = None  # in place of the model's


def with_tails(quantiles: NDArray[np.float64], farthest: float) -> NDArray[np.float64]:
    """Put a value before and after quantiles at `LEVELS`, so many deviates from their median."""
    median = quantiles[LEVELS.index(0.5)]
    low, high = median + farthest * (quantiles[[0, -1]] - median) / np.abs(NORMAL[[0, -1]])
    return np.array([low, *quantiles, high])


def rough_calibration(agreement: float) -> Calibration:
    """Calibrate cosines from one figure: the usual cosine between two photographs of one class.

    The mean of more examples is shorter, and scaling it to length one raises each cosine to it.
    """
    agreement = min(max(agreement, 0.05), 1 - 1e-6)
    gains = COSINE_SCALE / np.sqrt(agreement + (1 - agreement) / np.array(_ROUGH_SIZES))
    cosines = 1 / (1 + (1 / agreement - 1) * np.exp(-_ROUGH_SPREAD * NORMAL))
    offsets = agreement * (gains - gains[0])
    correction = SizeCorrection(sizes=_ROUGH_SIZES, offsets=offsets.tolist())
    rule = FamiliarityRule(scores="cosine", correction=correction, contrast=0, temperature=1)
    known = np.outer(gains, cosines) - offsets[:, None]
    return Calibration(correction=None, rule=rule, ways=[2], known=[known.tolist()])


def _weights(value: int, fitted: Sequence[int]) -> list[float]:
    """Give the weights of linear interpolation on a log scale."""
    return [float(np.interp(np.log(value), np.log(fitted), row)) for row in np.eye(len(fitted))]

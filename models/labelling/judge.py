"""From a query's features to each class's probability, and to how familiar it looks."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..checkpoint import Model
from ..errors import FewsweepError
from .embedding_heads import EMBEDDING_HEADS
from .examples import Examples
from .familiarity import Familiarity
from .scorers import CorrectedScorer, SubsetScorer


class Verdicts(NamedTuple):
    probabilities: Tensor  # [queries, way]
    familiarity: Tensor  # [queries]: 1 for all, if the model has no calibration

    def known(self, keep_known: float) -> Tensor:
        return self.familiarity >= 1 - keep_known


class Judge:
    @torch.no_grad()
    def __init__(
        self, model: Model, classes: Sequence[Examples], earlier: "Judge | None" = None
    ) -> None:
        """Work on classes that `earlier` had too is taken over from it."""
        self._model, calibration = model, model.card.calibration
        head, device = model.network.head, model.network.device
        before: Sequence[object] = (
            earlier._scorers if earlier and earlier._model is model else [None]
        )
        counts = [len(each) for each in classes]
        shots: float = min(counts)
        self._scorers: list[CorrectedScorer | SubsetScorer]  # familiarity reads the last
        if calibration and calibration.correction:
            self._scorers = [
                CorrectedScorer(head, calibration.correction, classes, device, before[0])
            ]
            shots = statistics.geometric_mean(counts)
        else:
            self._scorers = [SubsetScorer(head, classes, device)]
        if calibration and (rule := calibration.rule).scores != "head":
            other = EMBEDDING_HEADS[rule.scores]
            self._scorers.append(
                CorrectedScorer(other, rule.correction, classes, device, before[-1])
            )
        self._temperature = model.card.temperature_at(shots)
        self._familiarity = Familiarity(calibration, counts) if calibration else None

    @torch.no_grad()
    def __call__(self, features: Tensor) -> Verdicts:
        logits = [scorer(features).cpu() for scorer in self._scorers]
        if not logits[0].isfinite().all():
            raise FewsweepError("The model's scores are not finite numbers.")
        chances = (logits[0] / self._temperature).softmax(1)
        if self._familiarity is None:
            return Verdicts(chances, torch.ones(len(chances)))
        return Verdicts(chances, self._familiarity(logits[-1]))

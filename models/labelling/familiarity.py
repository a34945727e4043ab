"""Familiarity: the share of known photographs that would look less like the examples."""

from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from ..calibration import LEVELS, Calibration

_NORMAL = np.array([NormalDist().inv_cdf(level) for level in LEVELS])
_MEDIAN = LEVELS.index(0.5)
# Standard deviations. The tails go on this far, so that strangers still differ from each other.
_FARTHEST = 8.0


class Familiarity:
    """For classes of these sizes, of which a known photograph is as likely to be any."""

    def __init__(self, calibration: Calibration, counts: Sequence[int]) -> None:
        self._rule, self._normal = calibration.rule, [-_FARTHEST, *_NORMAL, _FARTHEST]
        sizes = Counter(self._rule.correction.parts(count)[1] for count in counts)
        self._shares = torch.tensor(list(sizes.values())).double() / len(counts)
        self._quantiles = []
        for size in sizes:
            known = calibration.known_quantiles(len(counts), size)
            slopes = (known[[0, -1]] - known[_MEDIAN]) / np.abs(_NORMAL[[0, -1]])
            low, high = known[_MEDIAN] + _FARTHEST * slopes
            self._quantiles.append(np.array([low, *known, high]))

    def __call__(self, logits: Tensor) -> Tensor:
        """From the corrected logits [queries, way] that its rule takes."""
        evidence = self._rule.evidence(logits).cpu().numpy()
        normal = np.stack([np.interp(evidence, each, self._normal) for each in self._quantiles])
        return self._shares @ torch.special.ndtr(torch.from_numpy(normal))

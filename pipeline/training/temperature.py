"""Fitting the temperature that turns a head's logits into probabilities."""

import math

from torch import Tensor

# Kept back from the true class, so that faultless episodes do not give certainty.
_SMOOTHING = 1e-3
_RANGE = math.log(1e4)  # either side of the logits' own spread
_HALVINGS = 16


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Find the T at which softmax(logits / T) has the least cross-entropy. Logits are [n, way].

    The loss is convex in 1 / T, so the sign of its slope is bisected.
    """
    centred = logits - logits.mean(1, keepdim=True)
    if not (spread := centred.std().item()):
        return 1.0
    wanted = (1 - _SMOOTHING) * centred.gather(1, labels[:, None]).mean() / spread
    columns = (centred / spread).T.contiguous()  # a softmax over a short last axis is slow
    low, high = -_RANGE, _RANGE
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        expected = ((columns * math.exp(middle)).softmax(0) * columns).sum(0).mean()
        low, high = (low, middle) if expected > wanted else (middle, high)
    return spread * math.exp(-(low + high) / 2)

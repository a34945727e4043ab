"""Telling methods apart, and the best score that a number of trials can be expected to find."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

PROMISED_RISK = 0.05  # that a table of equal methods tells any two apart
# What the tests are held to. With three seeds, and one method far noisier than another,
# Satterthwaite's degrees of freedom let about twice as much through.
TESTED_RISK = 0.02
Accuracies = NDArray[np.float64]  # of one method: [seeds, classes]


def p_value(ahead: Accuracies, behind: Accuracies) -> float:
    """Test, on one side, the gap between two methods that were scored on the same episodes.

    It is Welch's t-test with three sources of variance: each method's seeds, and the classes, over
    which the gap is paired. The noise of one seed on one class is in both, which is cautious.
    """
    gaps = ahead.mean(0) - behind.mean(0)
    samples = [ahead.mean(1), behind.mean(1), gaps]
    if min(map(len, samples)) < 2:
        return 1.0
    variances = np.array([each.var(ddof=1) / len(each) for each in samples])
    if not (variance := variances.sum()):
        return float(gaps.mean() <= 0)
    freedom = variance**2 / np.sum(variances**2 / [len(each) - 1 for each in samples])
    return float(stdtr(freedom, -gaps.mean() / math.sqrt(variance)))


def among_best(methods: Sequence[Accuracies], best: int, columns: int = 1) -> list[bool]:
    """Say of each method in a column whether it cannot be told from the one at the place `best`.

    Any method may have come first, so the risk is divided among all ordered pairs of them, in all
    of the table's columns (Bonferroni).
    """
    level = TESTED_RISK / max(1, len(methods) * (len(methods) - 1) * columns)
    return [p_value(methods[best], each) >= level for each in methods]


def expected_best(scores: Sequence[float]) -> list[float]:
    """Return, for 1, 2, ... trials, the best score that so many of these give on average."""
    ordered = sorted(scores)
    return [
        sum(
            s * (math.comb(below, n - 1) / math.comb(len(ordered), n))
            for below, s in enumerate(ordered)
        )
        for n in range(1, len(ordered) + 1)
    ]

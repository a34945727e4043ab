"""Telling methods apart, and the best score that a number of trials can be expected to find."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

PROMISED_RISK = 0.05  # that a table of equal methods tells any two apart
_RESAMPLES = 400
Accuracies = NDArray[np.float64]  # of one method: [seeds, classes]


class Gap(NamedTuple):
    mean: float
    error: float  # its standard error, which is infinite with one seed
    freedom: float

    @property
    def p_value(self) -> float:
        """Return the chance of so large a gap between equal methods, on one side."""
        if not self.error:
            return float(self.mean <= 0)
        return float(stdtr(self.freedom, -self.mean / self.error))

    @property
    def margin(self) -> float:
        """Return the half-width of its 95% interval."""
        return float(stdtrit(self.freedom, 0.975)) * self.error


def gap(ahead: Accuracies, behind: Accuracies, pool: Sequence[Accuracies] = ()) -> Gap:
    """Measure the gap between two methods that were scored on the same episodes.

    Its variance is the sum of each method's over seeds, and of the gap's over the classes. Three
    seeds say little of a variance, so it is pooled over `pool`, or else over the two. A method
    whose own is higher keeps that. The noise of one seed on one class is counted twice.
    """
    gaps, seeds = ahead.mean(0) - behind.mean(0), len(ahead)
    if min(seeds, len(gaps)) < 2:
        return Gap(gaps.mean(), math.inf, 1)
    pooled = [each.mean(1).var(ddof=1) for each in pool or (ahead, behind)]
    own = (max(each.mean(1).var(ddof=1), np.mean(pooled)) for each in (ahead, behind))
    variances = np.array([sum(own) / seeds, gaps.var(ddof=1) / len(gaps)])
    if not (variance := variances.sum()):
        return Gap(gaps.mean(), 0, 1)
    freedom = variance**2 / np.sum(variances**2 / [len(pooled) * (seeds - 1), len(gaps) - 1])
    return Gap(gaps.mean(), math.sqrt(variance), freedom)


def tested_risk(columns: int) -> float:
    """Return the level that a table's tests share.

    It is below the promise, because a few seeds may hide that one method is far noisier than the
    others. That matters more as the level of each test falls.
    """
    return 0.02 if columns == 1 else 0.01


def among_best(methods: Sequence[Accuracies], best: int, columns: int = 1) -> list[bool]:
    """Say of each method in a column whether it cannot be told from the one at the place `best`.

    Any method may have come first, so the risk is divided among all ordered pairs of them, in all
    of the table's columns (Bonferroni).
    """
    level = tested_risk(columns) / max(1, len(methods) * (len(methods) - 1) * columns)
    return [gap(methods[best], each, methods).p_value >= level for each in methods]


def expected_best(scores: Sequence[float]) -> NDArray[np.float64]:
    """Compute, for 1, 2, ... trials, the best score that so many of these give on average.

    The three rows are that mean, and its 95% limits if the trials are drawn again from themselves.
    """
    from scipy.stats import hypergeom  # late, since `status` needs only the test

    count = len(scores)
    # The chance that a set of each size holds none of the trials above each rank.
    at_most = hypergeom.pmf(0, count, np.arange(count, -1, -1), np.arange(1, count + 1)[:, None])
    chances = np.diff(at_most)
    again = np.sort(np.random.default_rng(0).choice(scores, (_RESAMPLES, count))) @ chances.T
    return np.vstack([chances @ np.sort(scores), np.quantile(again, [0.025, 0.975], axis=0)])

import itertools
import statistics

import numpy as np
import pytest
from scipy import stats

from benchmarks.bold import NOISE, told_apart
from fewsweep.pipeline.comparison.ranking import among_best, expected_best, gap


def test_with_one_source_of_noise_it_is_the_textbooks_test():
    random = np.random.default_rng(0)
    classes, seeds = random.normal(size=(2, 1, 20)), random.normal(size=(2, 3, 1))
    paired = stats.ttest_rel(*classes[:, 0], alternative="greater")
    assert gap(*classes.repeat(3, 1)).p_value == pytest.approx(paired.pvalue)
    seeds /= seeds.std(1, keepdims=True)
    pooled, found = stats.ttest_ind(*seeds[..., 0]), gap(*seeds.repeat(20, 2))
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx(
        tuple(pooled.confidence_interval())
    )


def test_an_unsteady_method_far_behind_is_told_from_the_best():
    means, spreads = (46.2, 36.4, 45.6, 42.5, 44.2, 44.1), (1.0, 2.4, 1.1, 0.9, 0.9, 1.1)
    by_class = np.random.default_rng(0).normal(0, 3, (6, 1, 30))
    methods = (
        by_class
        - by_class.mean(2, keepdims=True)
        + np.array([[[m - s], [m], [m + s]] for m, s in zip(means, spreads, strict=True)])
    )
    assert among_best(list(methods), 0, columns=2)[:3] == [True, False, True]


@pytest.mark.parametrize("noise", NOISE)
def test_equal_methods_are_seldom_told_apart(noise):
    assert told_apart(3, noise, tables=1000) <= 0.05


def test_a_clear_lead_is_told_and_more_columns_ask_for_more():
    assert told_apart(3, "seeds and classes", gain=8, tables=200) > 0.95
    behind = np.random.default_rng(0).normal(size=(3, 20))
    methods = [behind + 0.5 + np.tile([-0.4, 0.4], 10), behind]
    for each in methods:
        each -= each.mean(1, keepdims=True) - each.mean()
    assert among_best(methods, 0) == [True, False]
    assert among_best(methods, 0, columns=10_000) == [True, True]
    assert among_best([each[:1] for each in methods], 0) == [True, True]


def test_the_expected_best_is_the_mean_over_all_sets():
    scores = [0.3, 0.7, 0.1, 0.7, 0.5]
    every = [statistics.fmean(map(max, itertools.combinations(scores, n))) for n in range(1, 6)]
    means, lows, highs = expected_best(scores)
    assert means == pytest.approx(every) and lows[0] < means[0] < highs[0]

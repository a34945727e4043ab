import itertools
import statistics

import numpy as np
import pytest
from scipy import stats

from benchmarks.bold import NOISE, told_apart
from fewsweep.pipeline.comparison.ranking import among_best, expected_best, p_value


def test_with_one_source_of_noise_it_is_the_textbooks_test():
    random = np.random.default_rng(0)
    classes, seeds = random.normal(size=(2, 1, 20)), random.normal(size=(2, 3, 1))
    paired = stats.ttest_rel(*classes[:, 0], alternative="greater")
    assert p_value(*classes.repeat(3, 1)) == pytest.approx(paired.pvalue)
    welch = stats.ttest_ind(*seeds[..., 0], equal_var=False, alternative="greater")
    assert p_value(*seeds.repeat(20, 2)) == pytest.approx(welch.pvalue)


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
    assert expected_best(scores) == pytest.approx(every)

import numpy as np
import pytest
from scipy import stats

from benchmarks.gate import promotion_rate
from fewsweep.pipeline.data.sampling import BlockKey, EpisodeShape, draw_block
from fewsweep.pipeline.tracking.gate import Contender, Gate

SIZES = [30, 3, 25, 40, 22, 31]  # the second is too small for an episode
SHAPE = EpisodeShape(3, 2, 10)


def steady(name, right_by_class, seen=None):
    def hits(episodes, shape):
        if seen is not None:
            seen.append(episodes)
        return np.repeat(right_by_class, SIZES)[episodes[:, -30::10]].astype(float)

    return Contender(name, hits)


@pytest.mark.slow
@pytest.mark.parametrize(("trials", "champions_trials"), [(5, 1), (200, 20)])
def test_equal_models_seldom_replace_even_a_steady_champion(trials, champions_trials):
    assert promotion_rate([0.0] * trials, champions_trials, champion_share=0) <= 0.05


def test_a_model_that_is_three_points_better_mostly_does():
    assert promotion_rate([0.03, 0, 0, 0, 0], rounds=200) > 0.8


@pytest.mark.parametrize(("finalists", "confidence"), [(1, 0.95), (2, 0.96), (5, 0.984)])
def test_the_interval_is_students_over_the_classes_that_are_drawn(finalists, confidence):
    winner, champion = steady("a", [9, 0, 7, 8, 6, 9]), steady("b", [5, 10, 6, 6, 7, 4])
    found = Gate("pack", SIZES, [SHAPE]).compare(winner, champion, finalists)
    expected = stats.ttest_1samp([0.4, 0.1, 0.2, -0.1, 0.5], 0).confidence_interval(confidence)
    assert (found.low, found.high) == pytest.approx(tuple(expected))
    assert (found.gain, found.confidence, found.classes) == pytest.approx((0.22, confidence, 5))
    assert not found.is_better  # though an interval over episodes would be far above zero


def test_each_stage_has_episodes_of_its_own_that_follow_from_the_digests():
    def episodes(pack, *names):
        seen, gate = [], Gate(pack, SIZES, [SHAPE])
        models = [steady(name, [place] * 6, seen) for place, name in enumerate(names)]
        assert gate.pick(models)[0] == 1
        gate.compare(*models, 2)
        first, second, third, fourth = (each[:600].tobytes() for each in seen)
        assert (first, third) == (second, fourth)
        return {first, third}

    in_sweep = {draw_block(BlockKey("val", SHAPE, 0, 0), SIZES)[:600].tobytes()}
    asked = episodes("pack", "a", "b")
    assert asked == episodes("pack", "a", "b")
    assert len(asked | in_sweep | episodes("other", "a", "b") | episodes("pack", "a", "c")) == 7


def by_shot(name, *accuracies):
    def hits(episodes, shape):
        return np.full((len(episodes), shape.way), accuracies[shape.shot > 1] * shape.queries)

    return Contender(name, hits)


def test_a_model_that_more_examples_make_worse_neither_wins_nor_stays():
    gate = Gate("pack", SIZES, [EpisodeShape(3, 1, 10), EpisodeShape(3, 5, 5)])
    falling, rising = by_shot("a", 0.68, 0.52), by_shot("b", 0.62, 0.76)
    place, scores = gate.pick([falling, by_shot("c", 0.61, 0.79), rising])
    assert (place, [score.shot for score in scores[0]]) == (2, [1, 5])
    assert not gate.compare(falling, rising, 1).is_better
    gain = gate.compare(rising, falling, 1)
    assert gain.is_better and str(gain).startswith("+9.0 points at 1 and 5 shots")

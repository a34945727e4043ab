"""The searcher on made-up curves, in simulated time."""

import heapq
import math

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from fewsweep.pipeline.search.records import NewTrial
from fewsweep.pipeline.search.scheduler import Scheduler
from fewsweep.pipeline.search.score_model import Coordinates, ScoreModel, Sites
from fewsweep.search_spaces.space import Range, Space
from helpers import evaluation
from sweeps import study_in_memory

UNIT = Range(low=0.0, high=1.0)


def search(domains, listed, score, trials=1000, seconds=math.inf, workers=1, cost=lambda p: 1):
    """`score` is given a trial's settings and its share. A training takes `cost` seconds."""
    space = Space(sampler="gp", pruning="pause", settings=domains, methods={"m": {}})
    study, due, now = study_in_memory(space, trials), [], 0
    scheduler = Scheduler(space, [("m", point) for point in listed], lambda: seconds - now)
    while True:
        while len(due) < workers and (work := scheduler.suggest(study.snapshot())) is not None:
            if isinstance(work, NewTrial):
                trial = study.add(work, lambda name, point: {"method": name, "episodes": 8} | point)
                trial = study.update(trial.number, started=now)
            else:
                trial = study.update(work, paused=False)
            heapq.heappush(due, (now + cost(trial.params) / 8, trial.number))
        if not due or due[0][0] > seconds:
            return study.snapshot()
        now, number = heapq.heappop(due)
        params, done = study.trials[number].params, study.trials[number].episodes + 1
        if (accuracy := score(params, done / 8)) is None:
            study.update(number, state="failed")
            continue
        timing = {"train_seconds": cost(params) * done / 8, "time": now}
        scored = evaluation(done, accuracy).model_copy(update=timing)
        trial = study.update(number, history=(*study.trials[number].history, scored))
        decision = "end" if done == 8 else scheduler.decide(study.snapshot(), trial)
        if decision == "continue":
            heapq.heappush(due, (now + cost(params) / 8, number))
        elif decision == "pause":
            study.update(number, paused=True)
        else:
            study.update(number, state="complete" if done == 8 else "pruned")


def hill(params, share):
    return (0.9 - (params["x"] - 0.7) ** 2 - (params["y"] - 0.3) ** 2) * (0.5 + share / 2)


@pytest.mark.parametrize("workers", [1, 4])
def test_it_escapes_a_bad_listed_point_and_finishes_its_leader_in_time(workers):
    domains, listed = {"x": UNIT, "y": UNIT, "idle": ["a", "b"]}, {"x": 0.0, "y": 1.0, "idle": "a"}
    sweep = search(domains, [listed], hill, seconds=12 / workers, workers=workers)
    assert sweep.best.val_accuracy > 0.88 and len(sweep.trials) > 24
    assert sweep.trials[0].state == "complete"


def test_its_first_draws_stay_near_the_listed_point():
    domains = {f"k{number}": ["a", "b", "c"] for number in range(12)}
    listed = dict.fromkeys(domains, "a")

    def changed(params):
        return sum(params[key] != "a" for key in domains)

    sweep = search(domains, [listed], lambda params, share: 0.9 - changed(params) / 20, trials=6)
    assert (
        1 <= max(changed(trial.params) for trial in sweep.trials) <= 4
    )  # a uniform draw changes 8


def test_it_finishes_a_slow_starter_that_pruning_would_stop():
    def score(params, share):
        """The listed points show that the slower a trial starts, the better it ends."""
        return 0.5 + (params["x"] - 0.5) * (share - 0.4) / 2 + share / 4

    listed = [{"x": 0.1}, {"x": 0.5}, {"x": 0.6}]
    sweep = search({"x": UNIT}, listed, score, trials=10)
    assert sweep.best.params["x"] > 0.8
    first_scores = [trial.history[0].score.accuracy for trial in sweep.trials]
    assert sweep.best.history[0].score.accuracy < np.median(first_scores)


def test_a_number_of_trials_gets_a_set_share_of_training():
    sweep = search({"x": UNIT, "y": UNIT}, [{"x": 0.5, "y": 0.5}], hill, trials=21)
    drawn = sweep.trials[1:]
    assert len(drawn) == 20 and sum(t.share for t in drawn) == pytest.approx(5.75, abs=0.9)
    assert all(trial.paused or trial.state == "complete" for trial in drawn)
    assert sweep.best.number and sweep.best.val_accuracy > 0.89


def test_of_settings_that_score_alike_it_prefers_the_cheap():
    domains = {"x": UNIT, "y": UNIT, "size": ["small", "large"]}
    listed = [{"x": 0.2, "y": 0.6, "size": size} for size in domains["size"]]
    sweep = search(domains, listed, hill, 22, cost=lambda p: 30 if p["size"] == "large" else 1)
    assert sum(trial.params["size"] == "large" for trial in sweep.trials[2:]) <= 4


def test_it_learns_where_trials_fail():
    def score(params, share):
        return None if params["y"] > 0.5 else hill(params, share)

    sweep = search({"x": UNIT, "y": UNIT}, [{"x": 0.2, "y": 0.45}], score, trials=30)
    assert sweep.count("failed") <= 7 and sweep.best.val_accuracy > 0.88


def test_a_short_budget_finishes_the_best_known_point_and_not_the_first():
    listed = [{"x": 0.0, "y": 1.0}, {"x": 0.1, "y": 0.9}, {"x": 0.7, "y": 0.3}]
    sweep = search({"x": UNIT, "y": UNIT}, listed, hill, seconds=1.7)
    assert [trial.number for trial in sweep.ranking] == [2]


@pytest.mark.parametrize("seconds", [1.05, 1.2, 1.4, 1.6])
def test_a_budget_with_room_for_one_training_ends_one(seconds):
    listed = [{"x": x, "y": 0.5} for x in (0.1, 0.3, 0.5, 0.7)]
    assert search({"x": UNIT, "y": UNIT}, listed, hill, seconds=seconds).best


def test_a_budget_in_which_nothing_can_end_still_trains_the_first_trial():
    sweep = search({"x": UNIT, "y": UNIT}, [{"x": 0.5, "y": 0.5}], hill, seconds=0.8)
    assert [trial.episodes for trial in sweep.trials] == [6]


def test_a_trial_far_behind_many_others_is_stopped_for_good():
    luck = np.random.default_rng(0)
    sweep = search({"x": UNIT}, [{"x": 0.5}], lambda params, share: luck.random(), trials=70)
    stopped = [trial for trial in sweep.trials if trial.state == "pruned"]
    assert stopped and not {trial.number for trial in stopped} & sweep.checkpointed
    assert all(trial.number > 30 for trial in stopped)


SPACE = Space(
    settings={"lr": Range(low=1e-4, high=1e-2, log=True), "n": Range(low=1, high=9)},
    methods={
        "a": {"k": [1, 3, 5], "kind": ["x", "y", "z"]},
        "b": {"k": [1, 3, 5], "on": [False, True]},
    },
)


def test_a_point_survives_its_coordinates():
    coordinates = Coordinates(SPACE)
    assert [key for key, _ in coordinates.columns] == ["method", "lr", "n", "k", "kind", "on"]
    for row in [*np.random.default_rng(0).random((30, 6)), np.zeros(6), np.ones(6)]:
        method, point = coordinates.point(row)
        assert point.keys() == SPACE.searched(method).keys() and 1e-4 <= point["lr"] <= 1e-2
        again = coordinates.point(coordinates.row({"method": method} | point))
        assert again == (method, point)


def test_the_models_gradient_is_its_likelihoods():
    random, coordinates = np.random.default_rng(0), Coordinates(SPACE)
    numbers = random.integers(8, size=20)
    features = coordinates.features(random.random((8, 6)))[numbers]
    sites = Sites(features, random.choice([1 / 8, 1 / 4, 1 / 2, 1], 20), numbers)
    scores, logs = random.normal(size=20), random.normal(-1, 0.5, 10)

    def misfit(logs):
        return ScoreModel(sites, scores, coordinates.owners, logs)._misfit()

    numeric = approx_fprime(logs, lambda logs: misfit(logs)[0], 1e-6)
    np.testing.assert_allclose(misfit(logs)[1], numeric, atol=1e-3)

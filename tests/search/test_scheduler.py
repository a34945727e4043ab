"""The scheduler on a study in memory, with made-up curves and settings that are not ours."""

import subprocess
import sys

import pytest

from fewsweep.pipeline.search.distinct import reachable_trials
from fewsweep.pipeline.search.scheduler import Scheduler
from fewsweep.search_spaces.space import Range, Space
from helpers import evaluation
from sweeps import study_in_memory

UNIT = Range(low=0.0, high=1.0)


def replay(space, trials, score, known=()):
    """One trial after another. `score` is given a trial and the episode that it has reached."""
    study, scheduler = study_in_memory(space, trials), Scheduler(space, list(known))
    while new := scheduler.suggest(study.snapshot()):
        trial = study.add(new, lambda method, point: {"method": method, "episodes": 8} | point)
        while trial.state == "unfinished":
            scored = evaluation(trial.episodes + 1, score(trial, trial.episodes + 1))
            trial = study.update(trial.number, history=(*trial.history, scored))
            if trial.episodes == trial.budget:
                trial = study.update(trial.number, state="complete")
            elif scheduler.decide(study.snapshot(), trial) == "stop":
                trial = study.update(trial.number, state="pruned")
    return list(study.trials.values())


def test_it_needs_neither_ray_nor_pytorch():
    code = "import sys, fewsweep.pipeline.search.scheduler; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "optuna" in loaded and not {"ray", "torch", "mlflow"} & {*loaded}


def test_a_grid_visits_each_point_once_after_the_known_ones():
    space = Space(sampler="grid", settings={"a": [2, 3, 5]}, methods={"m": {"b": [False, True]}})
    trials = replay(space, 6, lambda *_: 0.5, known=[("m", {"a": 3, "b": True})])
    points = [(trial.params["a"], trial.params["b"]) for trial in trials]
    assert points[0] == (3, True)
    assert sorted(points) == [(a, b) for a in (2, 3, 5) for b in (False, True)]


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random", "grid"])
def test_no_point_runs_twice_and_none_is_missed(sampler):
    """A frozen encoder is the same whatever its `tune_epochs`."""
    settings = {
        "encoder": "timm:a",
        "tune_blocks": [0, 2],
        "tune_epochs": [4, 8],
        "k": [1, 3, 5, 7],
    }
    space = Space(sampler=sampler, pruning="none", settings=settings, methods={"m": {}})
    assert reachable_trials(space, [], 20) == 12 and reachable_trials(space, [], 5) == 5
    known = [("m", {"tune_blocks": 0, "tune_epochs": epochs, "k": 1}) for epochs in (4, 8)]
    params = [trial.params for trial in replay(space, 20, lambda *_: 0.5, known)]
    assert len(params) == len({(p["tune_blocks"] * p["tune_epochs"], p["k"]) for p in params}) == 12


def test_tpe_closes_in_on_an_ordered_list():
    space = Space(pruning="none", settings={}, methods={"m": {"units": list(range(1, 101))}})
    trials = replay(space, 30, lambda trial, _: 1 - abs(trial.params["units"] - 70) / 100)
    distances = sorted(abs(trial.params["units"] - 70) for trial in trials[-11:])
    assert distances[5] <= 15  # it repeats none of the nearest


@pytest.mark.parametrize(
    ("pruning", "episodes"), [("none", [8, 8, 8]), ("asha", [8, 8, 8]), ("strict", [1, 2, 4])]
)
def test_strict_pruning_wants_the_best_quarter_at_each_rung(pruning, episodes):
    def stopped_at(rise):
        """Five trials score 0.1 to 0.5 from the episode `rise`. The sixth stays at 0.35."""

        def score(trial, episode):
            return 0.35 if trial.number == 5 else (trial.number + 1) / 10 * (episode >= rise)

        space = Space(pruning=pruning, settings={"x": UNIT}, methods={"m": {}})
        return replay(space, 6, score)[5].episodes

    assert [stopped_at(rise) for rise in (1, 2, 3)] == episodes


def test_a_trial_is_judged_by_its_best_score_and_not_after_the_last_rung():
    curves = [[0.5] * 4 + [0.9] * 4, [0.6] + [0.1] * 7, [0.5] * 8]
    space = Space(settings={"x": UNIT}, methods={"m": {}})
    trials = replay(space, 3, lambda trial, episode: curves[trial.number][episode - 1])
    assert [(t.state, t.episodes) for t in trials] == [*[("complete", 8)] * 2, ("pruned", 1)]

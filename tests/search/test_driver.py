"""The driver on a real study and Tune's real ASHA, fed reports by hand."""

from contextlib import contextmanager
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from fewsweep.models.errors import InputError
from fewsweep.pipeline.search.driver import Driver
from fewsweep.pipeline.search.ray_tune.messages import TrialReport, WorkerInfo
from fewsweep.pipeline.search.storage.locking import lock_study
from fewsweep.pipeline.search.storage.lookup import read_sweep
from fewsweep.pipeline.search.study.pruning import Pruner
from fewsweep.pipeline.search.study.records import TrialRecord
from fewsweep.pipeline.search.study.spec import SweepSpec
from fewsweep.pipeline.workspace import Workspace, sqlite_uri
from fewsweep.search_spaces.reader import read_space
from fewsweep.search_spaces.space import Space
from helpers import evaluation


def home():
    return Workspace(Path("work space %41?"))


@contextmanager
def launch(trials, space=None, digest="digest", **overrides):
    space = space or read_space("joint", {"episodes": 8} | overrides).model_copy(
        update={"start": []}
    )
    with lock_study(home(), SweepSpec("s", space, "pack", digest, trials)) as (study, sync):
        yield Driver(study, sync)


def play(driver, trial, accuracy, steps=8):
    for step in range(1, steps + 1):
        report = TrialReport(
            number=trial.number, episodes=step, evaluation=evaluation(step, accuracy)
        )
        if not driver.on_report(report):
            return


def play_all(driver, objective=lambda trial: 0.5):
    while trial := driver.next_trial():
        play(driver, trial, objective(trial))
    return read_sweep(home(), "s").trials


def optuna_study():
    return optuna.load_study(study_name="fewsweep", storage=sqlite_uri(home().study("s")))


def test_defaults_come_first_and_each_trial_has_only_its_methods_settings():
    with launch(5, episodes=1) as driver:
        trials = play_all(driver)
    lrpabn, ndpnet = (trial.params for trial in trials[:2])
    assert [lrpabn[key] for key in ("bilinear_dim", "alignment_loss", "lr")] == [512, "cpt", 1e-3]
    assert [ndpnet[key] for key in ("k", "alpha", "beta", "lr")] == [1, 1, 1, 1e-3]
    assert [trial.is_default for trial in trials] == [True, True, False, False, False]
    assert all(("k" in t.params) != ("bilinear_dim" in t.params) for t in trials)


def test_a_grid_visits_each_point_once_starting_nearest_the_defaults():
    domains = {"k": [2, 3, 5], "learn_factors": [False, True]}
    with launch(
        6, Space(sampler="grid", settings={"episodes": 1}, methods={"ndpnet": domains})
    ) as d:
        points = [(t.params["k"], t.params["learn_factors"]) for t in play_all(d)]
    assert points[0] == (2, True)
    assert sorted(points) == [(k, learn) for k in (2, 3, 5) for learn in (False, True)]


def test_tpe_closes_in_on_an_ordered_list():
    space = Space(settings={"episodes": 1}, methods={"ndpnet": {"k": list(range(1, 101))}})
    with launch(30, space) as driver:
        trials = play_all(driver, lambda trial: 1 - abs(trial.params["k"] - 70) / 100)
    distances = sorted(abs(trial.params["k"] - 70) for trial in trials[-11:])
    assert distances[5] <= 10


def test_extending_repeats_no_point():
    for target in (4, 7):
        with launch(target, episodes=1) as driver:
            trials = play_all(driver)
    assert len({trial.params["lr"] for trial in trials[2:]}) == 5


def test_rungs_are_per_method_and_outlive_a_launch():
    with launch(2) as driver:
        play_all(driver, lambda trial: {"lrpabn": 0.3, "ndpnet": 0.9}[trial.method])
    with launch(8) as driver:
        trials = play_all(driver, lambda trial: 0.5 + trial.number / 100)
    first = {trial.method: trial for trial in reversed(trials[2:])}
    assert (first["lrpabn"].state, first["lrpabn"].episodes) == ("complete", 8)
    assert (first["ndpnet"].state, first["ndpnet"].episodes) == ("pruned", 1)
    told = optuna_study().trials[first["ndpnet"].number]
    assert told.state == TrialState.PRUNED
    assert told.intermediate_values == {1: first["ndpnet"].val_accuracy}


def test_defaults_and_listed_points_are_never_pruned():
    with launch(4, read_space("joint", {"episodes": 8, "method": "ndpnet"})) as driver:
        *others, best = iter(driver.next_trial, None)
        play(driver, best, 0.9)
        for trial in others:
            play(driver, trial, 0.1)
    states = [trial.state for trial in read_sweep(home(), "s").trials]
    assert states == ["complete", "complete", "pruned", "complete"]


def test_unfinished_trials_are_offered_again_and_repeats_are_ignored():
    with launch(2) as driver:
        first = driver.next_trial()
        play(driver, first, 0.5, steps=3)
    with launch(2) as driver:
        again = driver.next_trial()
        assert (again.number, again.params, again.episodes) == (0, first.params, 3)
        play(driver, again, 0.5)
    assert [e.episodes for e in read_sweep(home(), "s").trials[0].history] == list(range(1, 9))


def test_a_half_drawn_trial_is_taken_up():
    with launch(1, episodes=1):
        optuna_study().ask()
    with launch(1, episodes=1) as driver:
        play_all(driver)
    assert [trial.state for trial in optuna_study().trials] == [TrialState.COMPLETE]


def test_a_failure_counts_and_is_never_best():
    with launch(1) as driver:
        play(driver, driver.next_trial(), 0.9, steps=2)
        assert not driver.on_report(TrialReport(number=0, failure="diverged"))
        assert driver.next_trial() is None
    sweep = read_sweep(home(), "s")
    assert (sweep.trials[0].state, sweep.trials[0].reason, sweep.best) == (
        "failed",
        "diverged",
        None,
    )
    assert optuna_study().trials[0].state == TrialState.PRUNED


@pytest.mark.parametrize(
    ("change", "message"), [({"k": 3}, "ndpnet's k was"), ({"digest": "other"}, "another pack")]
)
def test_a_sweep_resumes_only_as_it_began(change, message):
    with launch(1, **change):
        pass  # it has no trial yet, so it may change
    with launch(1) as driver:
        driver.next_trial()
    with pytest.raises(InputError, match=message), launch(1, **change):
        pass


def test_one_driver_at_a_time():
    with launch(1), pytest.raises(InputError, match="already running"), launch(1):
        pass


def lose_worker(driver, node, live_nodes):
    trial = driver.next_trial()
    if node:
        driver.on_report(
            TrialReport(number=trial.number, start=WorkerInfo(node=node, host="h", device="cpu"))
        )
    driver.on_worker_lost(trial.number, "Ray's account", live_nodes)


def test_lost_nodes_are_not_held_against_a_trial():
    with launch(1) as driver:
        for node in "abcdef":
            lose_worker(driver, node, live_nodes={node})  # Ray has not noticed yet
        assert [trial.state for trial in play_all(driver)] == ["complete"]


def test_a_trial_fails_when_its_worker_keeps_dying_without_progress():
    with launch(1) as driver:
        for _ in range(2):
            lose_worker(driver, "a", {"a"})
        play(driver, driver.next_trial(), 0.5, steps=1)
        driver.on_worker_lost(0, "", set("a"))
        for _ in range(3):
            lose_worker(driver, "a", {"a"})
        assert driver.next_trial() is None
    trial = read_sweep(home(), "s").trials[0]
    assert (trial.state, trial.traceback) == ("failed", "Ray's account")


def test_workers_that_cannot_start_stop_the_sweep_and_cost_no_trial():
    with launch(5) as driver:
        for _ in range(3):
            lose_worker(driver, None, set())
        assert "Ray's account" in str(driver.error)
        assert driver.next_trial() is None
    assert [trial.state for trial in read_sweep(home(), "s").trials] == ["unfinished"]


def fail_all(driver, reason=lambda number: f"no room for {number * 1000:,} bytes"):
    while trial := driver.next_trial():
        driver.on_report(TrialReport(number=trial.number, failure=reason(trial.number)))
    return len(read_sweep(home(), "s").trials)


def test_failures_of_one_kind_stop_a_launch_and_the_next_tries_again():
    for total in (4, 8):
        with launch(20) as driver:
            assert fail_all(driver) == total
    with launch(20) as driver:
        assert fail_all(driver, lambda number: "ab"[number % 2]) == 20


def test_a_slow_trial_that_works_overrules_quick_failures():
    with launch(10) as driver:
        slow = driver.next_trial()
        assert fail_all(driver) == 5
        play(driver, slow, 0.5, steps=1)
        assert fail_all(driver) == 10


def test_a_broken_gpu_does_not_use_up_the_trials():
    with launch(20) as driver:
        play(driver, driver.next_trial(), 0.5)
        while trial := driver.next_trial():
            driver.on_report(
                TrialReport(number=trial.number, start=WorkerInfo(node="a", host="h", device=""))
            )
            driver.on_report(
                TrialReport(number=trial.number, failure="CUDA error", is_gpu_error=True)
            )
    assert "a GPU of h" in str(driver.error)
    assert read_sweep(home(), "s").count("failed") == 3


@pytest.mark.parametrize(("place", "encoders"), [(0, {"frae"}), (1, {"frae", "conv64"})])
def test_a_sweep_of_a_presets_former_space_resumes_with_that_space(place, encoders):
    former = read_space("joint", {"episodes": 8}).former[place]
    assert ("encoder" in former.methods["ndpnet"]) == (len(encoders) > 1)
    with launch(2, former) as driver:
        play_all(driver)
    with launch(12) as driver:
        trials = play_all(driver)
    assert {t.params["encoder"] for t in trials if t.method == "ndpnet"} == encoders
    assert {t.params["schedule"] for t in trials} == {"halving"}
    with pytest.raises(InputError, match="another space"), launch(12, shot=5):
        pass


@pytest.mark.parametrize(("pruning", "episodes"), [("asha", [8, 8, 8]), ("strict", [1, 2, 4])])
def test_strict_pruning_wants_the_best_quarter_at_each_rung(pruning, episodes):
    def stopped_at(slump):
        pruner = Pruner(pruning == "strict")

        def enter(number, score):
            trial = TrialRecord(number=number, params=params, is_default=False, started=0)
            for step in range(1, 9):
                trial = trial.model_copy(update={"history": [evaluation(step, score(step))]})
                if pruner.should_stop(trial) and number == 5:
                    break
            return step

        for number in range(5):
            enter(number, lambda step, number=number: number / 10)
        return enter(5, lambda step: 0.25 if step >= slump else 0.9)

    params = {"method": "ndpnet", "episodes": 8}
    assert [stopped_at(slump) for slump in (1, 2, 3)] == episodes

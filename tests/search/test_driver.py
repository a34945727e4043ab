"""The driver on a real study, fed reports by hand."""

from contextlib import contextmanager
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from fewsweep.models.errors import InputError
from fewsweep.pipeline.search.driver import Driver
from fewsweep.pipeline.search.jobs import TrialReport, WorkerInfo
from fewsweep.pipeline.search.launch import lock_study
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.search.records import NewTrial, SweepSpec
from fewsweep.pipeline.workspace import Workspace, sqlite_uri
from fewsweep.search_spaces.reader import read_space
from helpers import TINY, evaluation, sets
from sweeps import (
    HERE,
    assert_accounted_for,
    assert_as_if_undisturbed,
    opened,
    run_here,
    study_in_memory,
    trial_runs,
)


def home():
    return Workspace(Path("work space %41?"))


def joint(**overrides):
    return read_space(
        "joint", {"episodes": 8, "method": ["lrpabn", "ndpnet"]} | overrides
    ).model_copy(update={"start": [], "sampler": "tpe", "pruning": "strict"})


@contextmanager
def launch(trials, digest="digest", **overrides):
    spec = SweepSpec("s", joint(**overrides), "pack", digest, trials)
    with lock_study(home(), spec) as (study, sync):
        yield Driver(study, sync)


def in_memory(trials, space=None, **overrides):
    return Driver(study_in_memory(space or joint(**overrides), trials), lambda sweep: None)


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
    return driver.study.snapshot().trials


def optuna_study():
    return optuna.load_study(study_name="fewsweep", storage=sqlite_uri(home().study("s")))


def test_defaults_come_first_and_each_trial_has_only_its_methods_settings():
    driver = in_memory(5, episodes=1)
    trials = play_all(driver)
    lrpabn, ndpnet = (trial.params for trial in trials[:2])
    assert [lrpabn[key] for key in ("bilinear_dim", "alignment_loss", "lr")] == [512, "cpt", 1e-3]
    assert [ndpnet[key] for key in ("k", "alpha", "beta", "lr")] == [1, 1, 1, 1e-3]
    assert [trial.is_default for trial in trials] == [True, True, False, False, False]
    assert all(("k" in t.params) != ("bilinear_dim" in t.params) for t in trials)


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


@pytest.mark.parametrize(("sampler", "pruning"), [("gp", "pause"), ("tpe", "strict")])
def test_defaults_and_listed_points_are_never_pruned(sampler, pruning):
    space = read_space("joint", {"episodes": 8, "method": "ndpnet"})
    driver = in_memory(4, space.model_copy(update={"sampler": sampler, "pruning": pruning}))
    *others, best = iter(driver.next_trial, None)
    play(driver, best, 0.9)
    for trial in others:
        play(driver, trial, 0.1)
    assert driver.next_trial() is None
    states = [trial.state for trial in driver.study.snapshot().trials]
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
    driver = in_memory(1)
    for node in "abcdef":
        lose_worker(driver, node, live_nodes={node})  # Ray has not noticed yet
    assert [trial.state for trial in play_all(driver)] == ["complete"]


def test_a_trial_fails_when_its_worker_keeps_dying_without_progress():
    driver = in_memory(1)
    for _ in range(2):
        lose_worker(driver, "a", {"a"})
    play(driver, driver.next_trial(), 0.5, steps=1)
    driver.on_worker_lost(0, "", set("a"))
    for _ in range(3):
        lose_worker(driver, "a", {"a"})
    assert driver.next_trial() is None
    trial = driver.study.snapshot().trials[0]
    assert (trial.state, trial.traceback) == ("failed", "Ray's account")


def test_workers_that_cannot_start_stop_the_sweep_and_cost_no_trial():
    driver = in_memory(5)
    for _ in range(3):
        lose_worker(driver, None, set())
    assert "Ray's account" in str(driver.error)
    assert driver.next_trial() is None
    assert [trial.state for trial in driver.study.snapshot().trials] == ["unfinished"]


def fail_all(driver, reason=lambda number: f"no room for {number * 1000:,} bytes"):
    while trial := driver.next_trial():
        driver.on_report(TrialReport(number=trial.number, failure=reason(trial.number)))
    return len(driver.study.trials)


def test_failures_of_one_kind_stop_a_launch_and_the_next_tries_again():
    def launched_again():
        return Driver(study, lambda sweep: None)

    study = study_in_memory(joint(), 20)
    assert [fail_all(launched_again()) for _ in range(2)] == [4, 8]
    assert fail_all(launched_again(), lambda number: "ab"[number % 2]) == 20


def test_a_slow_trial_that_works_overrules_quick_failures():
    driver = in_memory(10)
    slow = driver.next_trial()
    assert fail_all(driver) == 5
    play(driver, slow, 0.5, steps=1)
    assert fail_all(driver) == 10


def test_a_broken_gpu_does_not_use_up_the_trials():
    driver = in_memory(20)
    play(driver, driver.next_trial(), 0.5)
    while trial := driver.next_trial():
        driver.on_report(
            TrialReport(number=trial.number, start=WorkerInfo(node="a", host="h", device=""))
        )
        driver.on_report(TrialReport(number=trial.number, failure="CUDA error", is_gpu_error=True))
    assert "a GPU of h" in str(driver.error)
    assert driver.study.snapshot().count("failed") == 3


class TakingTurns:
    """Pauses each trial at its third episode, and then goes on with the latest first."""

    def suggest(self, study):
        if (number := len(study.trials)) < study.record.target:
            return NewTrial("protonet", {"lr": 1e-3 * (number + 1)})
        return max((t.number for t in study.trials if t.paused), default=None)

    def decide(self, study, trial):
        return "pause" if trial.episodes == 3 else "continue"


class NeverResuming(TakingTurns):
    def suggest(self, study):
        suggested = super().suggest(study)
        return suggested if isinstance(suggested, NewTrial) else None


def test_a_paused_trial_keeps_its_checkpoint_and_goes_on_only_when_it_is_suggested(pack, tmp_path):
    space = read_space("ndpnet", TINY | {"method": "protonet", "lr": {"low": 1e-4, "high": 1e-2}})
    scored = []

    def launch_with(scheduler, trials):
        spec = SweepSpec("s", space, str(pack.folder), pack.manifest.digest, trials, keep=3)
        with opened(HERE, spec, pack) as (usual, _):

            def observe(sweep):
                scored.extend((t.number, t.episodes) for t in sweep.trials if t.history)
                usual.observe(sweep)

            run_here(Driver(usual.study, observe, "me", usual.requirements, scheduler))
        return read_sweep(Workspace(HERE), "s")

    for _ in range(2):  # only an extension opens them again
        paused = launch_with(NeverResuming(), 2)
        assert [(t.state, t.paused, t.episodes) for t in paused.trials] == [("pruned", True, 3)] * 2
    assert len(list(HERE.glob("sweeps/s/trials/*/resume.safetensors"))) == 2

    done = launch_with(TakingTurns(), 3)
    assert list(dict.fromkeys(scored)) == [
        *((number, episode) for number in (0, 1, 2) for episode in (1, 2, 3)),
        *((number, episode) for number in (2, 1, 0) for episode in range(4, 9)),
    ]
    assert done.count("complete") == 3 and done.trials[0].history[:3] == paused.trials[0].history
    assert_as_if_undisturbed(HERE, done, 0, pack, tmp_path / "plain")


def test_an_extension_continues_paused_trials_in_their_own_mlflow_runs(cli, pack, in_process):
    given = sets(**TINY, method="protonet")
    command = ["sweep", "ndpnet", "--pack", pack.folder, "--name", "s", *given]
    assert "paused. " in cli(*command, "--trials", "5").err
    first = assert_accounted_for(HERE, "s", 5)
    paused = [trial for trial in first.trials if trial.paused]
    assert paused and {trial.state for trial in paused} == {"pruned"}
    runs = [run.info.run_id for run in trial_runs(HERE, "s")[1]]

    # Nothing but the extension makes it certain that one of them goes on.
    spec = SweepSpec("s", first.record.space, str(pack.folder), pack.manifest.digest, 6)
    with opened(HERE, spec, pack) as (usual, _):
        run_here(Driver(usual.study, usual.observe, "me", usual.requirements, Finishing()))
    cli(*command, "--trials", "6")
    second = assert_accounted_for(HERE, "s", 6)
    assert all(second.trials[trial.number].state == "complete" for trial in paused)
    after = trial_runs(HERE, "s")[1][:5]
    assert [run.info.run_id for run in after] == runs
    assert {run.data.tags["fewsweep.state"] for run in after} == {"complete"}
    assert not any("fewsweep.reason" in run.data.tags for run in after)


class Finishing:
    def suggest(self, study):
        return next((trial.number for trial in study.trials if trial.paused), None)

    def decide(self, study, trial):
        return "continue"

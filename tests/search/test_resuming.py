"""What a sweep may and may not be resumed with."""

import math
from contextlib import contextmanager
from dataclasses import replace

import pytest

from fewsweep.models.errors import InputError
from fewsweep.pipeline.search.driver import Driver
from fewsweep.pipeline.search.ray_tune.messages import TrialReport
from fewsweep.pipeline.search.storage.locking import lock_study
from fewsweep.pipeline.search.study.spec import SweepSpec
from fewsweep.pipeline.training.protocols import PROTOCOLS, Training
from fewsweep.pipeline.workspace import Workspace
from fewsweep.search_spaces.points import runtime_settings
from fewsweep.search_spaces.reader import read_space
from helpers import evaluation


@contextmanager
def opened(trials, name="s", **overrides):
    spec = SweepSpec(name, read_space("joint", {"episodes": 8} | overrides), "p", "digest", trials)
    with lock_study(Workspace.at(None), spec) as (study, sync):
        driver = Driver(study, sync)
        while trial := driver.next_trial():
            driver.on_report(TrialReport(number=trial.number, evaluation=evaluation(999, 0.5)))
        yield study


def swept(trials, name="s", **overrides):
    with opened(trials, name, **overrides) as study:
        return study.snapshot()


def change_defaults(monkeypatch, **defaults):
    """As a later release might."""
    changed = replace(PROTOCOLS["none"](1), training=Training(defaults))
    monkeypatch.setitem(PROTOCOLS, "none", lambda shot: changed)


def test_a_sweep_keeps_the_defaults_that_it_began_with(monkeypatch):
    swept(1)
    change_defaults(monkeypatch, weight_decay=0.1, augment="affine", frae_norm=False)
    trials = swept(6).trials
    assert {(t.params["weight_decay"], t.params["augment"]) for t in trials} == {(0, "flip")}
    assert {t.params["frae_norm"] for t in trials if t.method == "ndpnet"} == {True}
    new = swept(2, "new").trials[1].params
    assert (new["weight_decay"], new["augment"], new["frae_norm"]) == (0.1, "affine", False)


@pytest.mark.parametrize("trials", [1, 2])
def test_a_sweep_that_stored_no_defaults_takes_its_trials(monkeypatch, trials):
    with opened(trials) as study:
        study.update(study.record.model_copy(update={"defaults": {}}))
    change_defaults(monkeypatch, weight_decay=0.1, merge_shots="sum")
    resumed = swept(6)
    assert {trial.params["weight_decay"] for trial in resumed.trials} == {0}
    assert resumed.record.defaults["lrpabn"]["merge_shots"] == "mean"


def test_a_key_still_follows_a_searched_one_and_a_changed_rule_is_refused(monkeypatch):
    episodes = {"low": 8, "high": 800}
    for trial in swept(5, episodes=episodes).trials:
        assert trial.params["eval_every"] == math.ceil(trial.params["episodes"] / 8)
    change_defaults(monkeypatch, eval_every=7)
    with pytest.raises(InputError, match="ran with eval_every=100"):
        swept(6, episodes=episodes)


def test_how_it_is_run_may_change(caplog):
    swept(1, precision="bf16")
    resumed = swept(2, cuda_graph=True)
    ran = [(trial.params["precision"], trial.params["cuda_graph"]) for trial in resumed.trials]
    assert ran == [("bf16", False), ("auto", True)]
    assert "ran with precision=bf16, and goes on with auto" in caplog.text
    # What an unfinished trial would go on with.
    assert runtime_settings(resumed.record.space, "lrpabn") == {
        "precision": "auto",
        "cuda_graph": True,
        "compile_encoder": False,
        "fused_neighbours": False,
    }


def test_a_searched_runtime_key_is_part_of_the_space():
    sweep = swept(1, precision=["bf16", "float32"])
    assert runtime_settings(sweep.record.space, "lrpabn") == {
        "cuda_graph": False,
        "compile_encoder": False,
        "fused_neighbours": False,
    }
    with pytest.raises(InputError, match="precision was"):
        swept(2, precision="bf16")

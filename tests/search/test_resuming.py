"""What a sweep may and may not be resumed with."""

import math
from dataclasses import replace

import pytest

from fewsweep.models.errors import InputError
from fewsweep.pipeline.search.driver import Driver
from fewsweep.pipeline.search.jobs import TrialReport
from fewsweep.pipeline.search.launch import lock_study
from fewsweep.pipeline.search.points import runtime_settings
from fewsweep.pipeline.search.records import SweepSpec
from fewsweep.pipeline.search.study import Study
from fewsweep.pipeline.training.protocols import PROTOCOLS, Training
from fewsweep.pipeline.workspace import Workspace
from fewsweep.search_spaces import reader
from fewsweep.search_spaces.reader import read_space
from helpers import evaluation


def swept(trials, name="s", preset="joint", **overrides):
    spec = SweepSpec(name, read_space(preset, {"episodes": 8} | overrides), "p", "digest", trials)
    with lock_study(Workspace.at(None), spec) as (study, sync):
        driver = Driver(study, sync)
        while trial := driver.next_trial():
            driver.on_report(TrialReport(number=trial.number, evaluation=evaluation(999, 0.5)))
        return study.snapshot()


def store_as_format_1(sweep, **fields):
    space = sweep.record.space.model_copy(update={"preset": None, "set_keys": ()})
    record = sweep.record.model_copy(update={"version": 1, "space": space} | fields)
    with Study.open(Workspace.at(None).study(sweep.name), record):
        pass


def change_defaults(monkeypatch, **defaults):
    """As a later release might."""
    changed = replace(PROTOCOLS["none"](1), training=Training(defaults))
    monkeypatch.setitem(PROTOCOLS, "none", lambda shot: changed)


def test_a_sweep_keeps_the_defaults_that_it_began_with(monkeypatch):
    swept(1)
    change_defaults(monkeypatch, weight_decay=0.1, episodes_per_step=2, frae_norm=False)
    trials = swept(6).trials
    assert {(t.params["weight_decay"], t.params["episodes_per_step"]) for t in trials} == {(0, 1)}
    assert {t.params["frae_norm"] for t in trials if t.method == "ndpnet"} == {True}
    new = swept(2, "new").trials[1].params
    assert (new["weight_decay"], new["episodes_per_step"], new["frae_norm"]) == (0.1, 2, False)


@pytest.mark.parametrize("trials", [1, 2])
def test_a_sweep_that_stored_no_defaults_takes_its_trials(monkeypatch, trials):
    store_as_format_1(swept(trials), defaults={})
    change_defaults(monkeypatch, weight_decay=0.1, merge_shots="sum")
    resumed = swept(6)
    assert {trial.params["weight_decay"] for trial in resumed.trials} == {0}
    assert resumed.record.defaults["lrpabn"]["merge_shots"] == "mean"


EARLIER_JOINT = """
pruning: none
settings: {shot: 1, episodes: 20000, lr: {low: 1e-4, high: 3e-4}}
methods: {lrpabn: {bilinear_dim: [16, 32]}, ndpnet: {k: [1, 3, 5]}}
"""


@pytest.mark.parametrize("is_format_1", [False, True])
def test_the_same_command_resumes_a_sweep_whose_preset_has_changed(
    monkeypatch, tmp_path, caplog, is_format_1
):
    (tmp_path / "joint.yaml").write_text(EARLIER_JOINT)
    with monkeypatch.context() as earlier:
        earlier.setattr(reader, "_PRESETS", tmp_path)
        begun = swept(2, k=3)
    if is_format_1:
        store_as_format_1(begun)
    for other in ({}, {"k": 5}, {"k": 3, "shot": 5}, {"k": 3, "preset": "ndpnet"}):
        with pytest.raises(InputError, match="another space"):
            swept(3, **other)
    for trials in (4, 6):
        resumed = swept(trials, k=3, cuda_graph=True)
    assert "keeps the space that it began with" in caplog.text
    assert resumed.record.space.pruning == "none" and resumed.record.version == 2
    for trial in resumed.trials[2:]:
        assert trial.params["lr"] <= 3e-4 and trial.params["schedule"] == "halving"
        assert trial.params["cuda_graph"]


def test_a_changed_file_of_the_users_own_is_refused(tmp_path):
    (file := tmp_path / "own.yaml").write_text(EARLIER_JOINT)
    swept(1, preset=str(file))
    file.write_text(EARLIER_JOINT.replace("3e-4", "4e-4"))
    with pytest.raises(InputError, match="another space: lr was"):
        swept(2, preset=str(file))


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

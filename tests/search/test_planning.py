"""Where a sweep's trials go: its budget, a preset's fit to the pack, its start, and each method."""

import math
import statistics
from pathlib import Path

import pytest

from fewsweep.models.errors import InputError, TooSmall
from fewsweep.pipeline.reporting.report.leaderboards import saved_by_pruning
from fewsweep.pipeline.search.driver import Driver
from fewsweep.pipeline.search.jobs import TrialReport
from fewsweep.pipeline.search.launch import lock_study
from fewsweep.pipeline.search.points import start_points, trial_config
from fewsweep.pipeline.search.records import SweepRequest
from fewsweep.pipeline.search.resolve import resolve_request
from fewsweep.pipeline.search.resources import ClusterOptions
from fewsweep.pipeline.workspace import Workspace
from fewsweep.search_spaces.reader import read_space
from helpers import evaluation
from sweeps import HERE, study_in_memory

TWO = """
pruning: none
settings: {episodes: 1, lr: {low: 1e-5, high: 1e-1, log: true}}
methods: {dn4: {k: [1, 3, 5]}, protonet: {}}
"""


@pytest.fixture
def resolve(pack):
    def spec(space, name="s", trials=1, start_from=None, **settings):
        if space and ":" in space:
            Path("space.yaml").write_text(space)
            space = "space.yaml"
        request = SweepRequest(
            name=name,
            space=space,
            settings={"queries": 3} | settings if space else settings,
            pack=str(pack.folder),
            trials=trials,
            storage=None,
            keep=None,
            cluster=ClusterOptions(),
            start_from=start_from,
        )
        return resolve_request(Workspace(HERE), request)[0]

    return spec


def played(spec, score=lambda trial: 0.5):
    with lock_study(Workspace(HERE), spec) as (study, sync):
        return play(study, sync, score)


def played_in_memory(spec, score=lambda trial: 0.5):
    return play(study_in_memory(spec.space, spec.trials), lambda sweep: None, score)


def play(study, observe, score):
    """With made-up scores, at the episodes where a trainer would report."""
    driver = Driver(study, observe)
    while trial := driver.next_trial():
        done, goes_on = 0, True
        while goes_on:
            done = min(done + trial.params["eval_every"], trial.budget)
            scored = evaluation(done, score(trial))
            goes_on = driver.on_report(TrialReport(number=trial.number, evaluation=scored))
    return study.snapshot()


def near(rate, trial):
    return -abs(math.log10(trial.params["lr"] / rate))


def test_a_trailing_method_gets_its_turns_and_finds_its_own_best_rate(resolve):
    def score(trial):
        return (
            0.9 + near(1e-2, trial) / 20 if trial.method == "dn4" else 0.3 + near(5e-5, trial) / 20
        )

    trials = played_in_memory(resolve(TWO, trials=40), score).trials
    for method, rate in (("dn4", 1e-2), ("protonet", 5e-5)):
        own = [trial for trial in trials if trial.method == method]
        # At random, the median is a factor of ten off, or more.
        assert len(own) == 20 and statistics.median(near(rate, t) for t in own[-9:]) > -0.5


def test_a_method_that_searches_nothing_gets_no_turns(resolve):
    space = "settings: {episodes: 1}\nmethods: {protonet: {}, dn4: {k: {low: 1, high: 9}}}"
    assert {t.method for t in played_in_memory(resolve(space, trials=12)).trials[8:]} == {"dn4"}


def test_unlike_episodes_are_pruned_after_as_many_images(resolve):
    space = "settings: {images: 7001, train_way: [2, 5, 9], train_queries: [1, 3, 7]}"
    sweep = played(resolve(space, trials=8), lambda trial: 0.9 - trial.number / 100)
    assert len({trial.budget for trial in sweep.trials}) > 3
    for trial in sweep.trials[1:]:
        assert trial.state == "pruned"
        assert trial.episodes * trial.episode_images == pytest.approx(7001 / 8, rel=0.08)
    assert saved_by_pruning(sweep) == pytest.approx(49 / 64, abs=0.01)
    assert len(played(resolve(space, trials=9)).trials) == 9


def test_a_budget_that_is_set_replaces_the_spaces_own():
    assert "images" not in read_space("joint", {"episodes": 8}).settings
    assert "episodes" not in read_space("ndpnet", {"images": 800}).settings
    Path("s.yaml").write_text("methods: {dn4: {episodes: 5}}")
    assert read_space("s.yaml", {"images": 800}).domains("dn4") == {"images": 800}
    assert read_space("s.yaml", {"images": 0}).domains("dn4") == {"images": 0, "episodes": 5}


@pytest.mark.parametrize(
    ("settings", "ways", "queries"),
    [
        ({}, [5, 10], [1, 2, 3]),
        ({"way": 3}, [3, 5, 10], [1, 2, 3]),
        ({"train_shot": 7, "queries": 1}, [5, 10], 1),
        ({"method": "gnn"}, 5, [1, 2, 3]),
        ({"train_way": ["6", "7"]}, [6, 7], [1, 2, 3]),
    ],
)
def test_a_presets_episodes_are_fitted_to_the_pack(resolve, pack, settings, ways, queries):
    """It has ten training classes of eight images."""
    space = resolve("joint", **settings).space
    domains = space.domains(next(iter(space.methods)))
    assert (domains["train_way"], domains["train_queries"]) == (ways, queries)
    assert max(trial_config(space, *each).recipe.train_way for each in start_points(space)) <= 10


def test_a_users_own_episodes_must_fit_as_they_are(resolve):
    with pytest.raises(TooSmall, match="train split needs 20 classes") as refusal:
        resolve("settings: {train_way: [5, 20]}")
    assert refusal.value.settings == {"train_way": 10}


def test_another_sweeps_best_trials_follow_the_defaults(resolve, caplog):
    old = played(resolve(TWO, "old", 9), lambda trial: 0.5 + near(1e-2, trial) / 20)
    listed = TWO + "start: [{method: dn4, lr: 0.05}]"
    played(resolve(listed, "new", 3, start_from="old", episodes=2))
    Workspace(HERE).study("old").unlink()
    for space, start_from, trials in ((listed, "old", 4), (listed, None, 5), (None, None, 6)):
        settings = {"episodes": 2} if space else {}
        new = played(resolve(space, "new", trials, start_from, **settings))
    assert [trial.is_default for trial in new.trials[:3]] == [True, True, False]
    for ours, theirs in zip(new.trials[2:4], old.best_by_method, strict=True):
        assert (ours.method, new.searched(ours)) == (theirs.method, old.searched(theirs))
    assert (new.trials[4].params["lr"], new.trials[2].budget) == (0.05, 2)
    assert caplog.messages == [
        "The defaults and the points to start from need --trials 5 to all run."
    ]


def test_a_start_outside_the_space_says_what_differs(resolve, caplog):
    played(resolve("settings: {method: dn4, episodes: 1, k: 9, augment: affine}", "old"))
    trial = played(resolve(TWO, "new", 3, start_from="old")).trials[2]
    assert (trial.method, trial.params["k"]) == ("dn4", 5)
    assert "tried with k=5 instead of 9, augment=flip instead of affine" in caplog.text


def test_a_users_points_that_will_not_run_as_written_are_named(resolve, caplog):
    def notes(start, trials=3):
        caplog.clear()
        played(resolve(f"{TWO}start: [{start}]", trials=trials))
        return "\n".join(caplog.messages)

    changed = "{method: dn4, k: 9, schedule: cosine}"
    first = notes(changed + ", {method: frn}", trials=2)
    assert (
        "dn4 cannot run here as it is, so it is tried with k=5 instead of 9, schedule=halv" in first
    )
    assert "for frn is left out" in first and "need --trials 3 to all run" in first
    assert notes(changed) == ""
    assert "protonet is left out, since 's' began without it" in notes(changed + ", {lr: 0.05}")
    caplog.clear()
    resolve("joint", "preset", lr=0.001, queries=3)
    assert caplog.text == ""


@pytest.mark.parametrize("method", ["ndpnet", "lrpabn", "lrpabn_cpt", "protonet", "hybrid"])
def test_joint_starts_any_method_from_its_recipe(method):
    ((name, point),) = start_points(read_space("joint", {"method": method}))
    assert (name, point["optimiser"]) == (method, "muon")
    assert (point.get("relation_loss") == "cross_entropy") == method.startswith("lrpabn")


def test_joint_lends_a_users_method_only_the_keys_that_all_methods_share():
    Path("own.py").write_text(
        "from typing import Literal\n"
        "from fewsweep.models.registry import METHODS\n"
        "class Own(METHODS['protonet']):\n"
        "    name = 'own'\n"
        "    encoder: Literal['conv4', 'conv64'] = 'conv4'\n"
    )
    lent = read_space("joint", {"method": "own.py"}).start[-1]
    assert (lent["method"], lent["optimiser"], "encoder" in lent) == ("own", "muon", False)


def test_a_start_that_cannot_be_made_is_refused(resolve):
    played(resolve("settings: {method: frn, episodes: 1}", "old"))
    with lock_study(Workspace(HERE), resolve(TWO, "empty")):
        pass
    for space, name, other, message in [
        (TWO, "new", "olde", "Did you mean 'old'"),
        (TWO, "new", "empty", "no complete trial"),
        (TWO, "new", "old", "shares a method"),
        ("neighbours", "new", "old", "A grid"),
        (None, "old", "empty", "has begun, and not from 'empty'"),
    ]:
        with pytest.raises(InputError, match=message):
            resolve(space, name, start_from=other)

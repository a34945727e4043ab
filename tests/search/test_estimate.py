"""A sweep's plan, the time that it has left, and the size that `run` picks."""

from dataclasses import replace

import pytest

from fewsweep.pipeline.reporting.live import sweep_plan
from fewsweep.pipeline.search import sizing
from fewsweep.pipeline.search.estimate import seconds_left
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.search.records import SweepRequest, Timings
from fewsweep.pipeline.workspace import Workspace
from fewsweep.search_spaces.reader import read_space
from helpers import sets
from sweeps import HERE, ON_CPU, made_up_sweep


def planned(endings, target, timings, **space):
    sweep = made_up_sweep(endings, timings=timings)
    changed = {"target": target, "size": 40, "space": sweep.record.space.model_copy(update=space)}
    return replace(sweep, record=sweep.record.model_copy(update=changed))


def test_the_estimate_counts_known_trials_whole_and_drawn_ones_by_their_share():
    timings = Timings(1, known=2, trainings={0: 3000, 1: 1000}, drawn=[2000], encoding=500)
    assert seconds_left(planned([], 11, timings)) == 500 + 4000 + 3 * 2000 + 11
    assert seconds_left(planned([], 11, timings, pruning="none")) == 500 + 4000 + 9 * 2000 + 11
    assert seconds_left(planned([], 11, replace(timings, least_share=1))) == 4500 + 9 * 2000 + 11
    assert seconds_left(planned([], 1, replace(timings, workers=8, encoding=0))) == 3000


def test_a_trials_own_speed_replaces_its_timing():
    timings = Timings(1, known=1, trainings={0: 3000})
    quarter_done = [("unfinished", (0.5,), 2, {})]  # in one second
    assert seconds_left(planned(quarter_done, 1, timings)) == 3 + 1
    assert seconds_left(planned([], 1, Timings(1, known=1))) is None


def test_a_fine_tuning_is_counted_once_and_each_new_one_too():
    timings = Timings(1, 2, {0: 0, 1: 0}, drawn=[0], tunings={1: 1000}, new_tuning=700)
    assert seconds_left(planned([], 5, timings)) == 1000 + 5
    assert seconds_left(planned([], 18, timings)) == 1000 + 2 * 700 + 18


def test_the_plan_says_how_long_it_takes_and_what_stops_it():
    sweep = planned([], 11, Timings(2, known=2, trainings={0: 9000, 1: 9000}, drawn=[9000]))
    start = (
        "Plan: 11 trials of up to 8 training episodes at 40 px, on 2 workers. Trials that fall "
        "behind stop early. That takes about 6.9 h. "
    )
    assert sweep_plan(sweep, 600) == f"{start}The time budget stops it after 10 min."
    assert sweep_plan(sweep, 1e6).startswith(f"{start}To end sooner, lower --trials")


@pytest.mark.parametrize(
    ("space", "settings", "address", "is_fitted"),
    [
        ("joint", {"shot": 5}, None, True),
        ("ndpnet", {}, None, True),
        ("joint", {"images": 90_000}, None, False),
        ("joint", {"episodes": 100}, None, False),
        ("joint", {}, "auto", False),
        ("pretrained", {}, None, False),
        ("lrpabn-table3", {}, None, False),
    ],
)
def test_only_a_presets_search_with_no_budget_is_sized(space, settings, address, is_fitted):
    cluster = replace(ON_CPU, address=address)
    assert sizing.should_fit(read_space(space, settings), cluster) == is_fitted


@pytest.mark.parametrize(
    ("settings", "size"), [({"method": "gnn"}, 40), ({"encoder": "alexnet"}, 84)]
)
def test_a_point_that_cannot_be_timed_does_not_stop_the_sizing(settings, size, monkeypatch):
    """A GNN cannot take the listed point's way, and AlexNet cannot take small images."""
    monkeypatch.setattr(sizing, "_HOUR", 0)
    monkeypatch.setattr(sizing, "_SIZES", (84, 40 if size == 40 else 16))
    request = SweepRequest(
        name="s", space=None, pack=None, trials=4, storage=None, keep=None, cluster=ON_CPU
    )
    assert sizing.fitting_size(read_space("joint", settings), request) == size


def test_run_picks_a_size_and_a_budget_and_keeps_them(cli, images, in_process, monkeypatch):
    monkeypatch.setattr(sizing, "_HOUR", 0)
    monkeypatch.setattr(sizing, "_FEWEST_IMAGES", 240)
    given = sets(queries=2, val_episodes=10, method="protonet", train_queries=1)
    command = ["run", images, "--name", "s", "--device", "cpu", *given]
    said = cli(*command, "--trials", "1").err
    assert "this run uses --size 40 and --set images=240," in said
    assert "Plan: 1 trial of up to 240 training images at 40 px, on 1 worker. That takes" in said
    monkeypatch.setattr(sizing, "_HOUR", 1e9)  # as on a far faster machine
    said = cli(*command, "--trials", "2").err
    assert "Plan: 1 new trial of up to 240 training images at 40 px" in said
    assert "this run uses" not in said and "differs from joint" not in said
    assert [t.params["images"] for t in read_sweep(Workspace(HERE), "s").trials] == [240] * 2

"""The order of a sweep that fine-tunes its encoder. Its trials' scores are made up."""

from pathlib import Path

import pytest

from fewsweep.models.errors import InputError
from fewsweep.pipeline.search.driver import Driver
from fewsweep.pipeline.search.jobs import TrialReport
from fewsweep.pipeline.search.points import start_points, trial_config
from fewsweep.search_spaces.reader import read_space
from helpers import evaluation
from sweeps import study_in_memory


def tuning(trial):
    return tuple(trial.params[key] for key in ("tune_blocks", "tune_epochs", "tune_lr"))


def end(driver, trial):
    scored = evaluation(trial.budget, 0.5 + trial.params["tune_blocks"] / 10 - trial.number / 1000)
    driver.on_report(TrialReport(number=trial.number, evaluation=scored))


def test_cheap_trials_come_first_and_the_last_wait_for_the_best_tuning():
    study = study_in_memory(read_space("pretrained"), 20)
    driver, slow = Driver(study, lambda sweep: None), []
    while trial := driver.next_trial():
        if trial.params["tune_blocks"] == 4:
            slow.append(trial)
        else:
            end(driver, trial)
    trials = list(study.trials.values())
    assert len(trials) == 14
    costs = [blocks * epochs for blocks, epochs, _ in map(tuning, trials[:6])]
    assert costs == sorted(costs) and costs[:4] == [0] * 4 and costs[4]
    for new in (9, 13):
        assert tuning(trials[new])[0] and tuning(trials[new]) not in map(tuning, trials[:new])
    assert len({tuning(trial) for trial in trials if trial.params["tune_blocks"]}) == 4
    assert [tuning(trial) for trial in trials].count(tuning(slow[0])) == 1  # none waits for it
    for trial in slow:
        end(driver, trial)
    last = list(iter(driver.next_trial, None))
    assert len(last) == 6 and {tuning(trial) for trial in last} <= set(map(tuning, trials))
    assert [trial.params["tune_blocks"] for trial in last] == [4] * 6


def test_listed_points_that_a_fixed_key_makes_equal_run_once():
    driver = Driver(
        study_in_memory(read_space("pretrained", {"tune_blocks": 0, "method": "prototypes"}), 4),
        lambda sweep: None,
    )
    whitenings = [trial.params["whitening"] for trial in iter(driver.next_trial, None)]
    assert whitenings[:3] == [0, 0.8, 0.5] and len(set(whitenings)) == 4


def test_listed_points_are_brought_into_the_space():
    Path("s.yaml").write_text(
        "settings: {method: [dn4, ndpnet, protonet], k: [1, 3], lr: {low: 1e-4, high: 1e-2}}\n"
        "start: [{k: 5, lr: 1}, {method: NDPNet, lr: 2e-3}, {method: frn}]"
    )
    assert start_points(read_space("s.yaml")) == [
        ("dn4", {"k": 3, "lr": 1e-2}),
        ("ndpnet", {"k": 3, "lr": 1e-2}),
        ("ndpnet", {"k": 1, "lr": 2e-3}),
    ]
    Path("s.yaml").write_text("settings: {}\nstart: [{rl: 1}]")
    with pytest.raises(InputError, match="Unknown setting 'rl'"):
        read_space("s.yaml")


@pytest.mark.parametrize(
    ("depths", "started"),
    [("2", [2, 2, 2]), ("[0, all]", [0, "all", "all"]), ("[0, 9]", [0, 9, 9])],
)
def test_each_of_a_list_of_encoders_is_fine_tuned_from_the_start(depths, started):
    Path("s.yaml").write_text(
        f"settings: {{method: prototypes, encoder: ['timm:a', 'timm:b'], tune_blocks: {depths}}}\n"
        "start: [{}, {tune_blocks: 2}, {tune_blocks: 4}]"
    )
    space = read_space("s.yaml")
    tried = [trial_config(space, *each).flat() for each in start_points(space)]
    assert [(each["tune_blocks"], each["encoder"]) for each in tried] == [
        (depth, encoder) for depth in started for encoder in ("timm:a", "timm:b")
    ]

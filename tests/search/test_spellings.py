"""Spaces as other libraries write them."""

from pathlib import Path

import pytest

from fewsweep.models.errors import InputError
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.search_spaces.reader import read_space
from fewsweep.search_spaces.space import Range

RATES = Range(low=1e-4, high=1e-2, log=True)


def read(text, **overrides):
    Path("space.yaml").write_text(text)
    return read_space("space.yaml", overrides)


@pytest.mark.parametrize(
    ("line", "domain"),
    [
        ("lr: {min: 1e-4, max: 1e-2, distribution: log_uniform_values}", RATES),
        ("lr: {min: -9.2103404, max: -4.6051702, distribution: log_uniform}", RATES),
        ("lr: {type: loguniform, lower: 1e-4, upper: 1e-2}", RATES),
        ("lr: tune.loguniform(1e-4, 1e-2)", RATES),
        ('lr: trial.suggest_float("lr", 1e-4, 1e-2, log=True)', RATES),
        (
            "lr: {name: FloatDistribution, attributes: {low: 1e-4, high: 0.01, log: true, "
            "step: null}}",
            RATES,
        ),
        ("lr: {min: 0.1, max: 0.3}", Range(low=0.1, high=0.3)),
        ("lr: {low: 0.1, high: 0.35, step: 0.1}", [0.1, 0.2, 0.3]),
        ("lr: tune.quniform(0.15, 0.4, 0.1)", [0.2, 0.3, 0.4]),
        ("lr: {value: 0.1}", 0.1),
        ("k: {low: 1, high: 5, step: 2}", [1, 3, 5]),
        ("k: {min: 1, max: 5, distribution: q_uniform, q: 2}", [2, 4]),
        ("k: {min: 1, max: 5, distribution: int_uniform}", Range(low=1, high=5)),
        ("k: tune.randint(1, 5)", Range(low=1, high=4)),
        ('k: suggest_int("k", 1, 5, step=2)', [1, 3, 5]),
        ("k: {values: [3, 1]}", [1, 3]),
        ("k: {type: categorical, choices: [3, 1]}", [1, 3]),
        ("k: {grid_search: [3, 1]}", [1, 3]),
        ("k: tune.choice([3, 1])", [1, 3]),
        ("augment: choice(none, flip)", ["none", "flip"]),
    ],
)
def test_a_range_or_a_choice(line, domain):
    assert read(f"settings:\n  {line}").domains("ndpnet") == {line.partition(":")[0]: domain}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("lr: {min: 1e-4, max: 1e-2, distribution: log_uniform}", "write log_uniform_values"),
        ("lr: {distribution: normal, mu: 1, sigma: 2}", "distribution 'normal'"),
        ("lr: {low: 1, min: 2, high: 3}", "takes low, high"),
        ("k: {values: [1, 3], probabilities: [0.9, 0.1]}", "takes low, high"),
        ("lr: {low: 0.1, high: 1, step: 0}", "has no values"),
        ("lr: {low: 0.1, high: 1, step: 1e-9}", "over 1,000 steps"),
        ("lr: uniform(__import__('os').getpid(), 2)", "plain values"),
        ("lr: 1\n  learning_rate: 2", "are one setting"),
    ],
)
def test_what_cannot_be_followed_is_refused(line, cause):
    with pytest.raises(InputError, match=cause):
        read(f"settings:\n  {line}")


def test_a_wandb_file(caplog):
    space = read(
        "program: train.py\nmethod: random\nmetric: {name: loss, goal: minimize}\nrun_cap: 7\n"
        "early_terminate: {type: hyperband, min_iter: 3}\nparameters:\n"
        "  method: {values: [dn4, frn]}\n  optimizer: {value: sgd}\n"
        "  learning_rate: {min: 1e-4, max: 1e-2, distribution: log_uniform_values}\n"
        "  k: {min: 8, max: 64, q: 8, distribution: q_log_uniform_values}\n"
    )
    assert (space.sampler, space.pruning, space.trials) == ("random", "asha", 7)
    assert space.settings == {"optimiser": "sgd", "lr": RATES}
    assert space.methods == {"dn4": {"k": list(range(8, 65, 8))}, "frn": {}}
    assert "maximises the validation accuracy" in caplog.text


def test_merged_sections_yield_to_a_methods_own_keys():
    space = read(
        "common: &common {k: [1, 3], lr: 0.1}\n"
        "methods:\n  ndpnet: {k: 5, <<: *common}\n  dn4:\n    <<: [{lr: 0.2}, *common]"
    )
    assert space.methods == {"ndpnet": {"k": 5, "lr": 0.1}, "dn4": {"k": [1, 3], "lr": 0.2}}


def test_learning_rate_is_lr_unless_a_method_has_its_own():
    assert TrialConfig.parse({"learning_rate": 0.5}).recipe.lr == 0.5
    assert read_space("joint", {"learning_rate": "0.5"}).settings["lr"] == 0.5
    Path("own.py").write_text(
        "from fewsweep.models.custom import Method\nclass Own(Method):\n"
        "    learning_rate: float = 1.0\n    def build_head(self, shape): ..."
    )
    space = read("settings: {method: own.py, learning_rate: 2, lr: 3}")
    assert (space.methods["own"], space.settings) == ({"learning_rate": 2}, {"lr": 3})

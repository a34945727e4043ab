import pytest

from fewsweep.models.errors import InputError
from fewsweep.models.registry import METHODS
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.optimiser import build_schedule
from fewsweep.pipeline.training.protocols import PROTOCOLS


def test_text_becomes_typed_settings():
    typed = {"method": "LRPABN", "lr": "1e-4", "alignment_loss": "None", "bilinear_dim": " 64 "}
    flat = TrialConfig.parse(typed).flat()
    assert [flat[key] for key in typed] == ["lrpabn", 0.0001, "none", 64]


def test_defaults_follow_other_keys(pack):
    config = TrialConfig.parse({"way": 3, "shot": 5, "train_queries": 2, "episodes": 900})
    recipe, schedule = config.recipe, build_schedule(config.recipe)
    assert (recipe.shape, config.task.shape(pack, "val")) == ((3, 5, 2), (3, 5, 15))
    assert recipe.eval_every == 113
    assert [schedule(done) for done in (299, 300, 600)] == [1, 0.5, 0.25]


@pytest.mark.parametrize("method", METHODS)
def test_flat_settings_read_back(method):
    config = TrialConfig.parse({"method": method})
    assert TrialConfig.parse({key: str(value) for key, value in config.flat().items()}) == config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpah": 1}, "Did you mean 'alpha'"),
        ({"method": "npdnet"}, "Did you mean 'ndpnet'"),
        ({"bilinear_dim": 8}, "a setting of lrpabn, pabn, hybrid, not of ndpnet"),
        ({"k": "1.5"}, "k=1.5 is not valid"),
        ({"lr": "nan"}, "lr=nan is not valid"),
        ({"alpha": 0}, "greater than 0"),
        ({"encoder": "vgg"}, "conv64f"),
        ({"protocol": "dn5"}, "lrpabn-1"),
        ({"method": "gnn", "train_way": 10}, "5 classes, not 10"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        TrialConfig.parse(settings)


def test_a_gnn_is_built_for_the_way_of_its_episodes():
    assert TrialConfig.parse({"method": "gnn", "way": 3}).flat()["graph_way"] == 3


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            {"protocol": "lrpabn-1", "method": "lrpabn", "shot": 5},
            {"episodes": 100_000, "lr_halve_every": 10_000, "train_queries": 15}
            | {"merge_shots": "sum", "augment": "none", "eval_view": "resize"},
        ),
        (
            {"protocol": "lrpabn-2", "method": "dn4", "shot": 5},
            {"episodes": 1_000_000, "episodes_per_step": 100, "train_queries": 10},
        ),
        (
            {"protocol": "NDPNet"},
            {"episodes": 300_000, "lr_halve_every": 100_000, "augment": "affine"},
        ),
        (
            {"protocol": "ndpnet", "episodes": "3000", "augment": "flip"},
            {"episodes": 3000, "lr_halve_every": 1000, "eval_every": 100, "augment": "flip"},
        ),
        ({"protocol": "ndpnet-cottons"}, {"queries": 5, "train_queries": 5}),
        ({"protocol": "ndpnet-cottons", "shot": 5}, {"queries": 1, "train_queries": 1}),
        ({"protocol": "frn"}, {"train_way": 20, "train_shot": 5, "optimiser": "sgd", "lr": 0.1}),
        (  # as in its authors' log
            {"protocol": "bifrn"},
            {"episodes": 13_200, "lr_halve_every": 4400, "eval_every": 220, "augment": "strong"},
        ),
    ],
)
def test_a_protocol_gives_defaults(given, expected):
    flat = TrialConfig.parse(given).flat()
    assert {key: flat[key] for key in expected} == expected


@pytest.mark.parametrize("name", PROTOCOLS)
def test_every_protocol_reads_back(name):
    config = TrialConfig.parse({"protocol": name, "method": "lrpabn"})
    assert TrialConfig.parse(config.flat()) == config


def test_a_recipes_keys_keep_their_stored_order():
    keys = list(TrialConfig.parse({}).recipe.model_dump())
    marks = ["protocol", "episodes", "class_loss", "augment", "tune_blocks", "whitening", "seed"]
    assert [key for key in keys if key in marks] == marks

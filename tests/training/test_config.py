import pytest

from fewsweep.models.errors import InputError
from fewsweep.models.registry import METHODS
from fewsweep.pipeline.training.config import Recipe, TrialConfig


def test_text_becomes_typed_settings():
    typed = {"method": "LRPABN", "lr": "1e-4", "alignment_loss": "None", "bilinear_dim": " 64 "}
    flat = TrialConfig.parse(typed).flat()
    assert [flat[key] for key in typed] == ["lrpabn", 0.0001, "none", 64]


def test_defaults_follow_other_keys():
    recipe = Recipe.parse({"way": 3, "shot": 5, "train_queries": 2, "episodes": 900})
    assert (recipe.training_shape, recipe.scoring_shape) == ((3, 5, 2), (3, 5, 15))
    assert recipe.eval_every == 113
    assert [recipe.lr_after(done) for done in (299, 300, 600)] == [1e-3, 5e-4, 2.5e-4]


@pytest.mark.parametrize("method", METHODS)
def test_flat_settings_read_back(method):
    config = TrialConfig.parse({"method": method})
    assert TrialConfig.parse({key: str(value) for key, value in config.flat().items()}) == config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpah": 1}, "Did you mean 'alpha'"),
        ({"method": "npdnet"}, "Did you mean 'ndpnet'"),
        ({"bilinear_dim": 8}, "a setting of lrpabn, not of ndpnet"),
        ({"k": "1.5"}, "k=1.5 is not valid"),
        ({"lr": "nan"}, "lr=nan is not valid"),
        ({"alpha": 0}, "greater than 0"),
        ({"encoder": "vgg"}, "conv64f"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        TrialConfig.parse(settings)

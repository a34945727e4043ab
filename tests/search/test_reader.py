from pathlib import Path

import pytest

from fewsweep.models.errors import InputError
from fewsweep.models.network import Network
from fewsweep.models.registry import METHODS
from fewsweep.pipeline.search.sampling import default_point, trial_config
from fewsweep.search_spaces.reader import MAX_BYTES, presets, read_space
from fewsweep.search_spaces.space import Range, Space


def read(text, **overrides):
    Path("space.yaml").write_bytes(text.encode())
    return read_space("space.yaml", overrides)


@pytest.mark.parametrize("name", presets())
def test_presets_read_and_survive_storage(name):
    space = read_space(name)
    assert repr(Space.model_validate_json(space.model_dump_json())) == repr(space)


@pytest.mark.parametrize("name", presets())
def test_every_method_of_a_preset_builds(name):
    space = read_space(name, {"encoder": "conv64f", "whitening": 0} if name == "pretrained" else {})
    for method in space.methods:
        config = trial_config(space, method, default_point(space, method))
        assert Network(config.method, 32).parameter_count() > 0


def test_the_studies_cover_their_grids():
    assert set(read_space("all-methods").methods) == set(METHODS)
    sizes = {"bilinear-dim": 8, "alignment": 12, "neighbours": 3, "ndpnet-ablations": 5}
    assert {name: read_space(name).grid_size() for name in sizes} == sizes
    assert {read_space(name).pruning for name in (*sizes, "all-methods")} == {"none"}


def test_joint_has_all_four_axes():
    space = read_space("joint")
    assert {"bilinear_dim", "alignment_loss"} <= space.searched("lrpabn").keys()
    assert {"k", "alpha", "beta"} <= space.searched("ndpnet").keys()
    assert space.settings["lr"] == Range(low=0.0001, high=0.003, log=True)
    assert isinstance(space.methods["ndpnet"]["alpha"].high, float)


def test_an_override_fixes_its_key_wherever_it_is():
    space = read_space("joint", {"k": "3", "lr": "0.01"})
    assert (space.fixed("ndpnet")["k"], space.fixed("lrpabn")["lr"]) == (3, 0.01)
    assert "k" not in space.domains("lrpabn")
    assert list(read_space("joint", {"method": "lrpabn"}).methods) == ["lrpabn"]


def test_a_row_keeps_its_methods_other_axes():
    space = read_space("lrpabn", {"method": "lrpabn_niv"})
    assert space.searched("lrpabn_niv").keys() == {"lr", "bilinear_dim", "alignment_weight"}


def test_a_space_as_people_type_it():
    space = read(
        "\ufeffSampler: Random\r\n\r\nSettings:\r\n  Method: [LRPABN, ndpnet]\r\n  augment: off\r\n"
        "  alignment_loss: [None, CPT]\r\n  k: [5, 1, 3, 3]\r\n  learn_factors: [no]\r\n"
    )
    assert space == Space(
        sampler="random",
        settings={"augment": "none"},
        methods={
            "lrpabn": {"alignment_loss": ["none", "cpt"]},
            "ndpnet": {"k": [1, 3, 5], "learn_factors": False},
        },
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("settings: [", "not valid YAML"),
        ("setings: {}", "Did you mean 'settings'"),
        ("lr: 1", "under `settings`"),
        ("settings:\n  lr: 1\n  lr: 2", "second time on line 3"),
        ("settings: {episode: 5}", "Did you mean 'episodes'"),
        ("settings: {shot: [1, 5]}", "shot cannot be searched"),
        ("settings: {seed: {low: 0, high: 9}}", "seed cannot be searched"),
        ("settings: {k: []}", "empty list"),
        ("settings: {k: [[1]]}", "single value"),
        ("settings: {lr: {low: 2, high: 1}}", "above high"),
        ("settings: {lr: {min: 1, max: 2}}", "takes low, high"),
        ("settings: {augment: {low: none, high: flip}}", "not a number"),
        ("methods: {lrpabn: {alignment_weight: {low: 0, high: 1, log: true}}}", "above zero"),
        ("methods: {lrpabn: {k: 1}}", "a setting of ndpnet"),
        ("methods: {lrpabn: {way: 3}}", "same for all methods"),
        ("sampler: grid\nsettings: {lr: {low: 1, high: 2}}", "grid cannot cover"),
        pytest.param("#" * (MAX_BYTES + 1), "limit", id="huge"),
    ],
)
def test_bad_spaces(text, message):
    with pytest.raises(InputError, match=rf"(?s)space\.yaml.*{message}"):
        read(text)

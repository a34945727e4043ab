import random
from pathlib import Path

import pytest

from fewsweep.models.errors import InputError
from fewsweep.models.network import Network
from fewsweep.models.registry import METHODS
from fewsweep.pipeline.search.points import default_point, trial_config
from fewsweep.search_spaces.reader import presets, read_space
from fewsweep.search_spaces.space import Range, Space, is_ordered
from fewsweep.search_spaces.spellings import MAX_BYTES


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
    assert space.settings["lr"] == Range(low=0.0005, high=0.02, log=True)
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
        is_own_file=True,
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
        ("settings: {lr: {from: 1, to: 2}}", "takes low, high"),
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


def typed(space, chance):
    """A space's YAML, in one of the many ways that people would type it."""

    def word(text):
        return chance.choice([str.lower, str.upper, str.title])(text)

    def value(given):
        if isinstance(given, Range):
            ends = [f"{word('low')}: {value(given.low)}", f"high: {value(given.high)}"]
            return "{" + ", ".join(chance.sample([*ends, f"log: {value(given.log)}"], 3)) + "}"
        if isinstance(given, list):
            ordered = chance.sample(given, len(given)) if is_ordered(given) else given
            return "[ " + " ,".join(map(value, ordered)) + "]"
        if isinstance(given, bool):
            return word(chance.choice(["true", "yes", "on"] if given else ["false", "no", "off"]))
        if isinstance(given, str):
            return chance.choice(["None", "null", "~"]) if given == "none" else word(given)
        return chance.choice([str(given), f"'{given}'", f"{given:.3e}", f"{given:.3E}"])

    def lines(domains, depth):
        for key, given in domains.items():
            name = word(key).replace("_", chance.choice("_- "))
            yield f"{indent * depth}{name}{chance.choice([': ', ' :  '])}{value(given)}"
            yield chance.choice(["", "  ", "# a note"])

    indent = " " * chance.randint(1, 4)
    text = [chance.choice(["# My space", "---", ""]), word("settings:"), *lines(space.settings, 1)]
    text.append(word("methods:"))
    for method, domains in space.methods.items():
        text += [f"{indent}{word(method)}:", *lines(domains, 2)]
    return chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\r\n"]).join(text)


def drawn_space(chance):
    def some(domains):
        return {key: chance.choice(each) for key, each in domains.items() if chance.random() < 0.7}

    rates = [1e-4, [1e-4, 0.003], Range(low=1e-5, high=0.01, log=True)]
    lrpabn = {"bilinear_dim": [64, [16, 512, 2048]], "alignment_loss": ["none", ["none", "cpt"]]}
    ndpnet = {"k": [3, Range(low=1, high=5)], "learn_factors": [False, [True, False]]}
    return Space(
        settings=some(
            {"lr": rates, "episodes": [20_000, [500, 300_000]], "augment": ["none", "flip"]}
        ),
        methods={"lrpabn": some(lrpabn), "ndpnet": some(ndpnet)},
    )


def test_any_space_reads_the_same_however_it_is_typed():
    chance = random.Random(0)
    for _ in range(200):
        space = drawn_space(chance)
        assert repr(read(text := typed(space, chance))) == repr(space), text


def test_a_slip_of_the_hand_gives_a_space_or_a_message():
    chance, refusals = random.Random(0), 0
    for _ in range(500):
        text = typed(drawn_space(chance), chance)
        place = chance.randrange(len(text))
        slip = chance.choice(["", *"[]{}:,;-&*!?|>'\"\t\n \0é9", "nan", "1e999", "!!set "])
        try:
            read(text[:place] + slip + text[place + chance.randint(0, 3) :])
        except InputError as error:
            refusals += 1
            assert "space.yaml" in str(error)
    assert 200 < refusals < 500


def test_empty_sections_other_separators_and_decimal_commas(tmp_path):
    (path := tmp_path / "space.yaml").write_text(
        "settings: {protocol: LRPABN 1}\nmethods: {ndpnet: null, lrpabn: None}"
    )
    space = read_space(str(path))
    assert (space.settings, list(space.methods)) == ({"protocol": "lrpabn-1"}, ["ndpnet", "lrpabn"])
    path.write_text("settings: {weight_decay: [0,001, 0,01]}")
    with pytest.raises(InputError, match="decimal commas"):
        read_space(str(path))

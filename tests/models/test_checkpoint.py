import json

import pytest

from fewsweep.models.checkpoint import CARD, WEIGHTS, load_model
from fewsweep.models.errors import InputError
from fewsweep.models.files import write_whole
from helpers import CPU, TINY, make_trainer, sets


@pytest.fixture
def folder(pack, tmp_path):
    list(make_trainer(pack, tmp_path / "model", episodes=1).run())
    return tmp_path / "model"


def test_a_finished_model_is_two_files(folder):
    assert sorted(path.name for path in folder.iterdir()) == [CARD, WEIGHTS]
    card = load_model(folder, CPU).card
    assert (card.version, card.method, card.preprocessing.size) == (3, "ndpnet", 32)


@pytest.mark.parametrize("file", [CARD, WEIGHTS])
def test_damage_is_named(folder, file):
    (folder / file).write_bytes((folder / file).read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{file} is damaged"):
        load_model(folder, CPU)


def test_a_later_format_is_named(folder):
    (folder / CARD).write_text(json.dumps({"version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        load_model(folder, CPU)


def test_no_file_is_replaced_until_all_are_written(tmp_path):
    (tmp_path / "first").write_text("old")
    with pytest.raises(TypeError):
        write_whole({tmp_path / "first": b"new", tmp_path / "second": None})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"first": "old"}


def test_a_model_with_keys_that_are_gone_loads_and_scores_as_before(cli, folder, pack):
    commands = [
        ("evaluate", folder, "--pack", pack.folder, "--episodes", 5, "--json"),
        (
            "train",
            "--pack",
            pack.folder,
            "--out",
            folder,
            *sets(**TINY | {"episodes": 1}),
            "--json",
        ),
    ]
    before = [cli(*command).json() for command in commands]
    card = json.loads((folder / CARD).read_text())
    card["settings"]["retired"] = card["training"]["recipe"]["withdrawn"] = 1
    (folder / CARD).write_text(json.dumps(card))
    assert [cli(*command).json() for command in commands] == before
    assert "no setting retired" in cli("export", folder, "out").err


def test_weights_that_do_not_fit_the_settings_are_named(folder):
    card = json.loads((folder / CARD).read_text())
    (folder / CARD).write_text(json.dumps(card | {"settings": {"encoder": "conv4"}}))
    with pytest.raises(InputError, match="does not fit"):
        load_model(folder, CPU)

import json

import pytest

from fewsweep.models.checkpoint import CARD, WEIGHTS, load_model
from fewsweep.models.errors import InputError
from fewsweep.models.files import write_whole
from helpers import CPU, make_trainer


@pytest.fixture
def folder(pack, tmp_path):
    list(make_trainer(pack, tmp_path / "model", episodes=1).run())
    return tmp_path / "model"


def test_a_finished_model_is_two_files(folder):
    assert sorted(path.name for path in folder.iterdir()) == [CARD, WEIGHTS]
    card = load_model(folder, CPU).card
    assert (card.version, card.method, card.preprocessing.size) == (1, "ndpnet", 32)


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

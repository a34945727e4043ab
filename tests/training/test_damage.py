"""Damage to a trial's folder costs only what was damaged."""

import pytest

from fewsweep.models.checkpoint import load_model
from fewsweep.pipeline.training.training_record import training_record
from helpers import CPU, TINY, make_trainer, sets

SETTINGS = {"method": "protonet", "eval_every": 2}
HARMS = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "flipped": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
}


@pytest.fixture(scope="module")
def undisturbed(pack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole") / "model"
    list(make_trainer(pack, folder, **SETTINGS).run())
    return load_model(folder, CPU).card


def curve(card):
    return [(e.episodes, e.score, e.train_loss) for e in training_record(card).history]


@pytest.mark.parametrize(
    ("harm", "names"),
    [
        *((harm, ["resume.safetensors"]) for harm in HARMS),
        ("cut", ["model.safetensors", "model.json"]),
        ("cut", ["resume.safetensors", "model.safetensors"]),
        ("empty", ["resume.safetensors", "model.json"]),
    ],
)
def test_a_trial_ends_as_an_undisturbed_one(cli, pack, tmp_path, undisturbed, harm, names):
    folder = tmp_path / "m"
    next(u for u in make_trainer(pack, folder, **SETTINGS).run() if u.episodes == 4)
    before = training_record(load_model(folder, CPU).card).history
    for name in names:
        (folder / name).write_bytes(HARMS[harm]((folder / name).read_bytes()))
    if len(names) == 1:
        train = ["train", "--pack", pack.folder, "--out", folder, *sets(**TINY, **SETTINGS)]
        assert "is damaged" in cli(*train).err
    else:  # as a sweep's trial, since `train` takes a changed model for the user's
        trainer = make_trainer(pack, folder, **SETTINGS)
        assert bool(trainer.damage) == ("resume.safetensors" in names)
        list(trainer.run())
    card = load_model(folder, CPU).card
    assert (card.digest, curve(card)) == (undisturbed.digest, curve(undisturbed))
    if len(names) == 1:
        assert training_record(card).history[:2] == before


def test_a_finished_model_that_is_damaged_is_not_called_trained(cli, pack, tmp_path, undisturbed):
    list(make_trainer(pack, tmp_path / "m", **SETTINGS).run())
    (tmp_path / "m/model.safetensors").write_bytes(b"cut")
    train = ["train", "--pack", pack.folder, "--out", "m", *sets(**TINY, **SETTINGS)]
    assert "would be lost: model.safetensors" in cli(*train).err
    (tmp_path / "m/model.safetensors").unlink()
    assert cli(*train).code == 0
    assert load_model(tmp_path / "m", CPU).card.digest == undisturbed.digest
    (tmp_path / "m/model.json").write_text("someone else's")
    assert cli(*train).code == 2
    assert (tmp_path / "m/model.json").read_text() == "someone else's"

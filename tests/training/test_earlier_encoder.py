"""Starting from a trained model's encoder."""

import shutil
from pathlib import Path

import pytest
import torch

from fewsweep.models.checkpoint import load_model, read_card
from fewsweep.models.errors import InputError
from fewsweep.pipeline.training.training_record import overlap, pretrained_of
from helpers import CPU, TINY, contents, make_pack, make_trainer, noise_folders, sets


@pytest.fixture
def first(pack, tmp_path):
    list(make_trainer(pack, tmp_path / "first", method="protonet").run())
    return tmp_path / "first"


def test_a_trial_starts_from_it_and_its_checkpoint_needs_it_no_more(cli, pack, first, tmp_path):
    settings = {"method": "frn", "encoder_from": "first", "eval_every": 4}
    trainer = make_trainer(pack, tmp_path / "m", **settings)
    networks = (trainer.network, load_model(first, CPU).network)
    torch.testing.assert_close(*(each.encoder.state_dict() for each in networks))
    next(update for update in trainer.run() if update.evaluation)
    settings["encoder_from"] = trainer.record.recipe.encoder_from
    shutil.rmtree(first)
    list(make_trainer(pack, tmp_path / "m", **settings).run())
    assert pretrained_of(read_card(tmp_path / "m")) is None
    assert cli("export", "m", "out").code == 0
    assert not any(bytes(tmp_path) in data for data in contents("out").values())

    list(make_trainer(pack, first, method="protonet", seed=1).run())
    with pytest.raises(InputError, match="does not hold the model"):
        make_trainer(pack, tmp_path / "other", **settings)


def test_other_data_is_marked_and_remembered(pack, first, tmp_path):
    noise = noise_folders(tmp_path / "noise", {f"noise {n}": 4 for n in range(15)})
    other = make_pack(noise, tmp_path / "noise.pack", splits="5/5/5")
    for out, start in (("second", "first"), ("third", "second")):
        list(make_trainer(other, tmp_path / out, method="protonet", encoder_from=start).run())
        card = read_card(tmp_path / out)
        assert pretrained_of(card) and len(overlap(card, pack, "train").classes) == 10


@pytest.mark.parametrize("command", ["train --out m", "sweep all-methods --name s"])
@pytest.mark.parametrize(
    ("settings", "seed", "message"),
    [
        ({"method": "protonet"}, 1, "so scores on them would be too high"),
        ({"method": "dn4"}, 0, "Set encoder=conv4."),
        ({"encoder_from": "nowhere"}, 0, "must be a model's folder"),
    ],
)
def test_what_cannot_start_from_it(cli, images, first, command, settings, seed, message):
    make_pack(images, Path("p"), splits="10/5/5", seed=seed)
    given = sets(**TINY | {"encoder_from": "first"} | settings)
    refused = cli(*command.split(), "--pack", "p", *given)
    assert refused.code == 2 and message in refused.err

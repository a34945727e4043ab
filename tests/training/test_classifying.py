"""The first phase that classifies the training classes."""

import shutil

import pytest
import torch

from fewsweep.models.errors import InputError
from fewsweep.pipeline.training import shared_training
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.timing import time_trial
from helpers import CPU, TINY, make_trainer


@pytest.fixture
def trainer(pack, tmp_path):
    usual = {"method": "protonet", "classify_epochs": 2, "eval_every": 4}
    return lambda name, **settings: make_trainer(pack, tmp_path / name, **usual | settings)


def steps(trainer):
    return [stage.done for stage in trainer.prepare()]


def test_classifying_alone_teaches_the_encoder(trainer):
    def accuracy(epochs):
        made = trainer(str(epochs), classify_epochs=epochs, episodes=1, lr=1e-9, val_episodes=60)
        return list(made.run())[-1].evaluation.score.accuracy

    assert accuracy(20) > accuracy(0) + 0.05


def test_methods_share_it_unless_the_encoder_would_differ(trainer, tmp_path):
    first, second = trainer("a"), trainer("b", method="bifrn", lr=0.01, train_way=3)
    assert steps(first) == [1, 2, 3, 4] and steps(second) == []
    shutil.rmtree(tmp_path / "cache" / "tuned")
    alone = trainer("c", method="bifrn")
    assert steps(alone)
    for other in (second, alone):
        weights = (each.network.encoder.state_dict() for each in (first, other))
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    for change in ({"seed": 1}, {"encoder": "conv4_fine"}, {"augment": "strong"}):
        assert steps(trainer("d", **change))


OWN = """
import torch
from fewsweep.models.custom import built_in

class Scaled(torch.nn.Conv2d):
    def forward(self, images):
        return super().forward(images) * self.gain()

class Mine(built_in("protonet")):
    gain: float = 1.0

    def build_encoder(self):
        layer = Scaled(3, 8, 8, 8)
        layer.gain = GAIN
        return layer
"""


@pytest.mark.parametrize(
    ("gain", "shares"), [("self.gain.__abs__", True), ("lambda: self.gain", False)]
)
def test_an_own_encoder_is_shared_by_the_settings_that_it_reads(trainer, tmp_path, gain, shares):
    (tmp_path / "mine.py").write_text(OWN.replace("GAIN", gain))
    assert steps(trainer("a", method="mine.py")) and steps(trainer("b", method="mine.py", gain=2))
    assert (steps(trainer("c", method="mine.py", score="sum")) == []) == shares


def test_it_resumes_to_the_same_weights(trainer, tmp_path, monkeypatch):
    monkeypatch.setattr(shared_training, "SAVE_SECONDS", 0)
    list((whole := trainer("whole")).run())
    shutil.rmtree(tmp_path / "cache")
    next(work := trainer("cut").prepare())
    work.close()
    again = trainer("cut")
    assert steps(again) == [2, 3, 4]
    next(update for update in again.run() if update.evaluation)
    shutil.rmtree(tmp_path / "cache")  # as on another node
    last = trainer("cut")
    assert steps(last) == []
    list(last.run())
    weights = (each.network.state_dict() for each in (last, whole))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_the_estimate_counts_it(pack, tmp_path):
    configs = (TrialConfig.parse(TINY | {"classify_epochs": n}) for n in (0, 1))
    without, classifying = (time_trial(each, pack, tmp_path, CPU).tuning for each in configs)
    assert without == 0 < classifying


def test_a_pretrained_encoder_is_refused(trainer, encoders):
    with pytest.raises(InputError, match="Use tune_blocks"):
        trainer("m", encoder=str(encoders / "dino"))

"""The trainer's parts: phases and batches."""

import pytest
import torch

from fewsweep.pipeline.data.pack import open_shard
from fewsweep.pipeline.training import phases
from fewsweep.pipeline.training.phases.base import Phase
from fewsweep.pipeline.training.phases.episodic import EpisodicPhase
from helpers import episodic_phase, make_trainer


class Halving(Phase):
    """Fitted in one go. Done twice, it would show in the weights."""

    def __init__(self, parts):
        self._weight = next(parts.network.parameters())

    def begin(self):
        self._weight.data /= 2


class Drifting(Halving):
    """Trained in steps, with a state of its own."""

    episodes = 4

    def begin(self):
        self._speed = torch.zeros(())

    def step(self, episodes):
        self._speed += episodes.stop
        self._weight.data += 1e-3 * self._speed
        return self._speed

    def state(self):
        return {"speed": self._speed}

    def load_state(self, state):
        self._speed = state["speed"]


class Short(EpisodicPhase):
    """It leaves half of the trial's episodes to `Drifting`."""

    def __init__(self, parts):
        super().__init__(parts)
        self.episodes = 4


@pytest.mark.parametrize("evaluations", [1, 2, 3])  # within a phase, between two, within the last
def test_new_phases_are_saved_and_resumed_by_the_trainer(pack, tmp_path, monkeypatch, evaluations):
    def train(folder, stop=None):
        trainer = make_trainer(pack, tmp_path / folder, method="protonet", eval_every=2)
        for _, _ in trainer.run():
            if len(trainer.record.history) == stop:
                break
        return [e.train_loss for e in trainer.record.history], trainer.network.state_dict()

    monkeypatch.setattr(phases, "PHASES", (Halving, Drifting, Halving, Short))
    whole = train("whole")
    assert whole[0][:2] == [2, 8] and len(whole[0]) == 4
    train("cut", evaluations)
    torch.testing.assert_close(train("cut"), whole, rtol=0, atol=0)


def test_a_batch_has_its_images_classes(pack, tmp_path):
    split = pack.manifest.splits["train"]
    names = open_shard(pack.folder, split.shards[0])["class"].to_pylist()
    loader = episodic_phase(make_trainer(pack, tmp_path / "m", train_shot=2)).loader
    for episode in range(5):
        found = [split.classes[place] for place in loader.load(episode).classes]
        assert found == [names[position] for position in loader.episodes[episode]]

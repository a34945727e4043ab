"""A trial's model at work on the validation classes, for figures to look into."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from ....models.checkpoint import Model
from ....models.heads.base import Support
from ....models.network import split_episode
from ...data.episodes import Episodes
from ...data.pack import Pack, SplitImages, SplitRows
from ...data.sampling import EpisodeShape, Indices
from ...search.records import Sweep, TrialRecord
from ...search.retrieval import fetch_checkpoint
from ...training.by_class import episode_classes
from ...training.features import model_inputs
from ...training.scoring import encode
from ...training.settings import Task
from ...training.training_record import training_record
from ...workspace import Workspace


def trial_model(
    workspace: Workspace, sweep: Sweep, trial: TrialRecord, device: torch.device
) -> Model:
    with tempfile.TemporaryDirectory() as scratch:
        return fetch_checkpoint(workspace, sweep, trial.number, Path(scratch), device)


@dataclass(frozen=True)
class ValidationModel:
    """A trial's model with the validation classes, for the figures to look into."""

    model: Model
    task: Task
    pack: Pack
    cache: Path
    photographs: SplitImages
    inputs: SplitRows  # the same, or a frozen encoder's features of them

    @classmethod
    def of(cls, model: Model, pack: Pack, cache: Path) -> Self:
        inputs = model_inputs(model, pack, "val", cache)
        task = training_record(model.card).task
        return cls(model, task, pack, cache, SplitImages(pack, "val"), inputs)

    @property
    def shape(self) -> EpisodeShape:
        return self.task.shape(self.pack, "val")

    def episodes(self, shape: EpisodeShape, count: int) -> Indices:
        return Episodes(self.pack, "val", shape, self.task.eval_seed, self.cache).first(count)

    def class_names(self, episode: Indices, shape: EpisodeShape) -> list[str]:
        split = self.pack.manifest.splits["val"]
        return [split.classes[c] for c in episode_classes(episode[None], shape, split.counts)[0]]

    def features(self, episode: Indices, shape: EpisodeShape) -> tuple[Support, Tensor]:
        network, preprocessing = self.model.network, self.model.card.preprocessing
        step = preprocessing.batch_size
        batches = (self.inputs.take(episode[n : n + step]) for n in range(0, len(episode), step))
        encoded = torch.cat([encode(network, preprocessing, batch) for batch in batches])
        return split_episode(encoded, shape.counts)

    def seen(self, positions: Indices) -> Tensor:
        """Return what the network sees of each photograph, as [n, size, size, 3] in [0, 1]."""
        pixels = torch.from_numpy(self.photographs.take(positions))
        view = self.model.card.preprocessing.evaluation_view(pixels)
        return ((view + 1) / 2).clamp(0, 1).permute(0, 2, 3, 1)

"""A trial's model at work on the validation classes, for figures to look into."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from ....models.checkpoint import Model, load_model
from ....models.errors import InputError
from ....models.heads.base import Support
from ....models.network import split_episode
from ...data.episodes import Episodes
from ...data.pack import Pack, SplitImages, SplitRows
from ...data.sampling import EpisodeShape, Indices
from ...search.records import Sweep, TrialRecord
from ...search.retrieval import copy_checkpoint
from ...training.by_class import episode_classes
from ...training.config import Recipe
from ...training.evaluation import encode, model_inputs
from ...training.runtime import best_device
from ...training.state import training_record
from ...workspace import Workspace


def trial_model(workspace: Workspace, sweep: Sweep, trial: TrialRecord) -> Model:
    with tempfile.TemporaryDirectory() as scratch:
        if not copy_checkpoint(workspace, sweep, trial.number, Path(scratch)):
            raise InputError("Its checkpoint is not kept.")
        try:
            return load_model(Path(scratch), best_device())
        except InputError as error:
            raise InputError(str(error).replace(f"{scratch}/", "Its ")) from None


@dataclass(frozen=True)
class Specimen:
    model: Model
    recipe: Recipe
    pack: Pack
    cache: Path
    photographs: SplitImages
    inputs: SplitRows  # the same, or a frozen encoder's features of them

    @classmethod
    def of(cls, model: Model, pack: Pack, cache: Path) -> Self:
        inputs = model_inputs(model, pack, "val", cache)
        recipe = training_record(model.card).recipe
        return cls(model, recipe, pack, cache, SplitImages(pack, "val"), inputs)

    def episodes(self, shape: EpisodeShape, count: int) -> Indices:
        return Episodes(self.pack, "val", shape, self.recipe.eval_seed, self.cache).first(count)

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
        """[n, size, size, 3] in [0, 1]: the part of each photograph that the network sees."""
        pixels = torch.from_numpy(self.photographs.take(positions))
        view = self.model.card.preprocessing.evaluation_view(pixels)
        return ((view + 1) / 2).clamp(0, 1).permute(0, 2, 3, 1)

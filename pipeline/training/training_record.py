"""The record of a model's training, which is stored in its card."""

import json
from functools import cached_property

from pydantic import BaseModel, ConfigDict, Field

from ...models.checkpoint import CARD, Card
from ...models.files import parse_versioned
from ...models.settings import Value
from .phases import Recipe
from .scores import Evaluation
from .settings import Task


class TrainingRecord(BaseModel):
    """The `training` part of a model's card."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    version: int = 1
    # The task, the recipe and the runtime as flat keys, which are stored under the name `recipe`.
    settings: dict[str, Value] = Field(validation_alias="recipe", serialization_alias="recipe")
    pack_digest: str
    train_classes: list[str]
    val_classes: list[str]
    parameters: int
    history: list[Evaluation]
    # Fingerprints of the files, as data_overlap.py writes them.
    train_images: str = ""
    val_images: str = ""
    refit_of: str | None = None  # the digest of the model whose `history` this is
    scored_on: str | None = None  # the digest of that model's pack

    @cached_property
    def task(self) -> Task:
        return Task.from_stored(self.settings)

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe.from_stored(Recipe.defaults_for(self.task) | self.settings)

    @property
    def episodes(self) -> int:
        """The episodes trained on, up to the last evaluation."""
        return self.history[-1].episodes if self.history else 0

    @property
    def budget(self) -> int:
        return self.recipe.budget(self.parameters)

    @property
    def learned(self) -> bool:
        """Whether the training classes have left any trace in the model."""
        return self.parameters > 0 or len(self.recipe.phases) > 1

    @property
    def finished(self) -> bool:
        return self.episodes >= self.budget


def training_record(card: Card) -> TrainingRecord:
    return parse_versioned(TrainingRecord, json.dumps(card.training), f"The model's {CARD}")

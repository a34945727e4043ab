"""The record of a model's training, and which of a pack's classes and images it has met."""

import base64
import json
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from ...models.checkpoint import CARD, Card
from ...models.files import parse_versioned
from ...models.settings import Value
from ..data.names import Split, folded
from ..data.pack import Pack, file_checksums
from .phases import Recipe
from .scores import Evaluation, own_pretrained
from .settings import Task

_BYTES = 8  # of each checksum


class Seen(BaseModel):
    """What an earlier model was trained and chosen on."""

    train_classes: list[str]
    val_classes: list[str]
    train_images: str
    val_images: str


class TrainingRecord(BaseModel):
    """The `training` part of a model's card."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    version: int = 1
    # The task, the recipe and the runtime as flat keys, which are stored under the name `recipe`.
    settings: dict[str, Value] = Field(validation_alias="recipe", serialization_alias="recipe")
    pack_digest: str
    grouping: str | None = None  # the checksum of the groups that it was validated across
    train_classes: list[str]
    val_classes: list[str]
    parameters: int
    history: list[Evaluation]
    # Fingerprints of the files, as `fingerprints` writes them.
    train_images: str = ""
    val_images: str = ""
    inherited: list[Seen] = []  # from the models whose encoder it started from
    refit_of: str | None = None  # the digest of the model whose `history` this is
    scored_on: str | None = None  # the digest of that model's pack
    whitening_rate: float = 0  # from `fit_whitening`, if it was fitted on a gallery's examples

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
    def train_count(self) -> int:
        """The number of files that it trained on."""
        return len(_read(self.train_images))

    @property
    def budget(self) -> int:
        return self.recipe.budget(self.parameters)

    @property
    def learned(self) -> bool:
        """Whether the training classes have left any trace in the model."""
        return self.parameters > 0 or len(self.recipe.phases) > 1

    @property
    def seen(self) -> list[Seen]:
        """What has left a trace in the model: its own data, and then what it inherited."""
        own = Seen.model_validate(self, from_attributes=True)
        if not self.learned:
            own.train_classes, own.train_images = [], ""
        return [own, *self.inherited]

    @property
    def finished(self) -> bool:
        return self.episodes >= self.budget


def training_record(card: Card) -> TrainingRecord:
    return parse_versioned(TrainingRecord, json.dumps(card.training), f"The model's {CARD}")


def pretrained_of(card: Card) -> str | None:
    """Name a model's pretrained encoder, whether fewsweep loaded it or the method's own code."""
    if card.pretrained:
        return card.pretrained.name
    return own_pretrained(card.method, training_record(card).history)


def brings_other_data(card: Card, pack: Pack) -> bool:
    """Whether a model has learned from anything but the pack's training images."""
    ours = set(_starts(file_checksums(pack, "train")))
    theirs = (_read(each.train_images) for each in training_record(card).seen)
    return bool(pretrained_of(card)) or not all(files and files <= ours for files in theirs)


class Overlap(NamedTuple):
    classes: list[str]
    images: int  # the same files, under whatever class


def fingerprints(pack: Pack, split: Split) -> str:
    return fingerprints_of(file_checksums(pack, split))


def fingerprints_of(checksums: Iterable[str]) -> str:
    """Join the first bytes of each file's SHA-256, in base64."""
    return base64.b64encode(b"".join(_starts(checksums))).decode()


def overlap(card: Card, pack: Pack, split: Split) -> Overlap:
    """Find what a split shares with a model's training data and, for `test`, its val data."""
    seen = training_record(card).seen
    met = [(each.train_classes, each.train_images) for each in seen]
    if split == "test":
        met += [(each.val_classes, each.val_images) for each in seen]
    files = {start for _, images in met for start in _read(images)}
    classes = {folded(name) for names, _ in met for name in names}
    return Overlap(
        sorted(name for name in pack.manifest.splits[split].classes if folded(name) in classes),
        sum(start in files for start in _starts(file_checksums(pack, split))),
    )


def trained_on(card: Card, checksums: Iterable[str]) -> set[str]:
    """Pick the files, given by their checksums, that a model has learned from."""
    files = {start for each in training_record(card).seen for start in _read(each.train_images)}
    return {checksum for checksum in checksums if bytes.fromhex(checksum)[:_BYTES] in files}


def _read(fingerprints: str) -> set[bytes]:
    joined = base64.b64decode(fingerprints)
    return {joined[start : start + _BYTES] for start in range(0, len(joined), _BYTES)}


def _starts(checksums: Iterable[str]) -> list[bytes]:
    return [bytes.fromhex(checksum)[:_BYTES] for checksum in checksums]

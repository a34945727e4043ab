"""What a trial stores: the record in its model folder, and the state that it resumes from."""

import json
from dataclasses import dataclass

import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor

from ...models.checkpoint import CARD, Card, plain_copy
from ...models.errors import InputError
from ...models.files import parse_versioned
from ...models.settings import Value
from .config import Recipe
from .results import Evaluation

STATE = "resume.safetensors"


class TrainingRecord(BaseModel):
    """The `training` part of a model's card."""

    version: int = 1
    recipe: Recipe
    pack_digest: str
    train_classes: list[str]
    val_classes: list[str]
    parameters: int
    history: list[Evaluation]
    # Fingerprints of the files, as overlap.py writes them.
    train_images: str = ""
    val_images: str = ""

    @property
    def budget(self) -> int:
        """With nothing to learn, one episode gives the loss, and more would change nothing."""
        return self.recipe.episodes if self.parameters else 1

    @property
    def learned(self) -> bool:
        """Whether the training classes have left any trace in the model."""
        return bool(self.parameters or self.recipe.whitening)

    @property
    def finished(self) -> bool:
        return bool(self.history) and self.history[-1].episodes >= self.budget


def training_record(card: Card) -> TrainingRecord:
    return parse_versioned(TrainingRecord, json.dumps(card.training), f"The model's {CARD}")


class _Header(BaseModel):
    version: int = 1
    settings: dict[str, Value]
    record: TrainingRecord


@dataclass(frozen=True)
class ResumeState:
    """One file, so that a kill leaves either the last evaluation's state or this one's."""

    settings: dict[str, Value]
    record: TrainingRecord
    tensors: dict[str, dict[str, Tensor]]  # by group: weights, best and optimiser

    def to_bytes(self) -> bytes:
        header = _Header(settings=self.settings, record=self.record).model_dump_json()
        flat = {
            f"{group}/{name}": tensor
            for group, tensors in self.tensors.items()
            for name, tensor in tensors.items()
        }
        return safetensors.torch.save(plain_copy(flat), {"fewsweep": header})


def parse_state(data: bytes, source: str) -> ResumeState:
    tensors: dict[str, dict[str, Tensor]] = {}
    try:
        for key, tensor in safetensors.torch.load(data).items():
            group, name = key.split("/", 1)
            tensors.setdefault(group, {})[name] = tensor
    except SafetensorError:
        raise InputError(f"{source} is damaged. Delete it to train from the start.") from None
    # safetensors gives the metadata of files only. It is in the JSON after the 8-byte length.
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__", {})
    header = parse_versioned(_Header, metadata.get("fewsweep", ""), source)
    return ResumeState(header.settings, header.record, tensors)


def optimiser_tensors(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    slots = optimiser.state_dict()["state"]
    return {f"{index}/{name}": value for index in slots for name, value in slots[index].items()}


def restore_optimiser(optimiser: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    weights = optimiser.param_groups[0]["params"]
    slots: dict[int, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        index, name = key.split("/")
        weight = weights[int(index)]
        if tensor.shape == weight.shape and tensor.ndim:
            # The fused update walks memory, so a moment must be laid out as its weight is.
            tensor = torch.empty_like(weight).copy_(tensor)
        slots.setdefault(int(index), {})[name] = tensor
    optimiser.load_state_dict({**optimiser.state_dict(), "state": slots})

"""The model folder: `model.json` and `model.safetensors`. No pickles."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from .code import MethodCode
from .errors import InputError
from .files import parse_versioned
from .methods.base import Method
from .network import Network
from .preprocessing import Preprocessing
from .pretrained.frozen import Frozen, Pretrained
from .pretrained.source import encoder_digest
from .registry import stored_method
from .settings import Value

log = logging.getLogger(__name__)

CARD = "model.json"
WEIGHTS = "model.safetensors"
ENCODER = "encoder"  # a folder, in a model that was promoted or exported


class Card(BaseModel):
    """Everything but the weights."""

    format: Literal["fewsweep-model"] = "fewsweep-model"
    version: int = 1
    method: str
    code: MethodCode | None = None  # of a user's own method
    settings: dict[str, Value]
    preprocessing: Preprocessing
    pretrained: Pretrained | None = None
    temperature: float = 1.0  # divides the logits, before the softmax
    temperatures: dict[int, float] = {}  # the same by shot, once it is promoted
    weights_sha256: str
    training: dict[str, Any]  # how it came about; not needed to run it

    @property
    def digest(self) -> str:
        """Tells models apart. The weights alone do not: a head may have none."""
        what = self.model_dump_json(
            exclude={"version", "temperatures", "training"}, exclude_defaults=True
        )
        return hashlib.sha256(what.encode()).hexdigest()

    def temperature_at(self, shot: int) -> float:
        """Between the shots that were fitted, on log scales; beyond them, the nearest one's."""
        shots, fitted = np.log(sorted(self.temperatures.items()) or [(1, self.temperature)]).T
        return float(np.exp(np.interp(np.log(shot), shots, fitted)))


@dataclass(frozen=True)
class Model:
    """A trained network, ready to score."""

    network: Network
    card: Card


def plain_copy(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Contiguous copies on the CPU, as safetensors needs them."""
    return {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }


def model_files(
    weights: Mapping[str, Tensor],
    method: Method,
    preprocessing: Preprocessing,
    training: dict[str, Any],
    pretrained: Pretrained | None = None,
    temperature: float = 1.0,
) -> dict[str, bytes]:
    """A model folder's contents, in the order that they are to be written."""
    data = safetensors.torch.save(plain_copy(weights))
    card = Card(
        method=method.name,
        code=method.method_code,
        settings=method.model_dump(),
        preprocessing=preprocessing,
        pretrained=pretrained,
        temperature=temperature,
        weights_sha256=hashlib.sha256(data).hexdigest(),
        training=training,
    )
    return {WEIGHTS: data, CARD: card.model_dump_json(indent=1).encode()}


def read_card(folder: Path) -> Card:
    if not (folder / CARD).is_file():
        raise InputError(
            f"{folder} is not a model: it has no {CARD}. Give a folder that `fewsweep train` or "
            "`export` wrote, or a URI such as models:/NAME@champion."
        )
    return parse_versioned(Card, (folder / CARD).read_bytes(), folder / CARD)


def load_model(folder: Path, device: torch.device) -> Model:
    card = read_card(folder)
    if not (folder / WEIGHTS).is_file():
        raise InputError(f"{folder / WEIGHTS} is missing. Restore the model's folder.")
    data = (folder / WEIGHTS).read_bytes()
    if hashlib.sha256(data).hexdigest() != card.weights_sha256:
        raise InputError(f"{folder / WEIGHTS} is damaged: its checksum is not the one in {CARD}.")
    if card.code:
        log.warning("This model runs its own code from %s, stored in %s.", card.code.file, CARD)
    method = stored_method(card.method, card.code).parse(card.settings)
    bundled = folder / ENCODER if card.pretrained and (folder / ENCODER).is_dir() else None
    if card.pretrained and bundled and encoder_digest(bundled) != card.pretrained.digest:
        raise InputError(f"{bundled} is damaged: its checksum is not the one in {CARD}.")
    network = Network(method, card.preprocessing.size, bundled)
    if card.pretrained and network.pretrained:
        _require_same_encoder(card.pretrained, network.pretrained)
    network.load_state_dict(safetensors.torch.load(data))
    return Model(network.to(device).eval(), card)


def _require_same_encoder(wanted: Pretrained, found: Frozen) -> None:
    if found.identity.digest != wanted.digest:
        raise InputError(
            f"The model was made with other files of {wanted.name} than those in {found.folder}. "
            "Put them back, or `fewsweep export` the model where they are."
        )

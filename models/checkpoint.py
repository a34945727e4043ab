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
from torch import Tensor, nn

from . import VERSION
from .calibration import Calibration
from .errors import Damaged, InputError, listing
from .files import parse_versioned
from .method_code import MethodCode
from .methods.base import Method
from .network import Network
from .preprocessing import Preprocessing
from .pretrained.identity import PretrainedIdentity
from .registry import stored_method
from .settings import Value
from .weight_files import is_same_output, output_sample, rebuilt_encoder

log = logging.getLogger(__name__)

CARD = "model.json"
WEIGHTS = "model.safetensors"
ENCODER = "encoder"  # a folder, in a model that was promoted or exported
MODEL_CARD = "README.md"  # likewise


class Card(BaseModel):
    """A model's `model.json`, which holds everything but the weights."""

    format: Literal["fewsweep-model"] = "fewsweep-model"
    version: int = 3
    written_by: str = ""  # the version of fewsweep, which 0.1.0 did not record
    method: str
    code: MethodCode | None = None  # of a user's own method
    settings: dict[str, Value]
    preprocessing: Preprocessing
    pretrained: PretrainedIdentity | None = None
    temperature: float = 1.0  # divides the logits, before the softmax
    temperatures: dict[int, float] = {}  # the same by shot, once it is promoted
    calibration: Calibration | None = None  # for unequal classes, and for "unknown"
    weights_sha256: str
    encoder_output: list[float] = []  # a sample from a user's own encoder, to check it by
    source_digest: str | None = None  # of the model that this is a copy of, without its paths
    training: dict[str, Any]  # how it came about; not needed to run it

    @property
    def digest(self) -> str:
        """A checksum that tells models apart. Weights alone do not, since a head may have none."""
        if self.source_digest:
            return self.source_digest
        ignored = {"version", "written_by", "temperatures", "calibration", "training"}
        what = self.model_dump_json(exclude={*ignored, "encoder_output"}, exclude_defaults=True)
        return hashlib.sha256(what.encode()).hexdigest()

    def temperature_at(self, shot: float) -> float:
        """Interpolate the fitted temperatures on log scales. Beyond them, take the nearest one."""
        shots, fitted = np.log(sorted(self.temperatures.items()) or [(1, self.temperature)]).T
        return float(np.exp(np.interp(np.log(shot), shots, fitted)))


@dataclass(frozen=True)
class Model:
    """A trained network, ready to score."""

    network: Network
    card: Card


def plain_copy(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy tensors to the CPU and make them contiguous, as safetensors needs them."""
    return {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }


def model_files(
    weights: Mapping[str, Tensor],
    method: Method,
    preprocessing: Preprocessing,
    training: dict[str, Any],
    pretrained: PretrainedIdentity | None = None,
    temperature: float = 1.0,
    own_encoder: nn.Module | None = None,
) -> dict[str, bytes]:
    """Make the files of a model's folder, in the order that they must be written."""
    data, size = safetensors.torch.save(plain_copy(weights)), preprocessing.size
    card = Card(
        written_by=VERSION,
        method=method.name,
        code=method.method_code,
        settings=method.model_dump(),
        preprocessing=preprocessing,
        pretrained=pretrained,
        temperature=temperature,
        weights_sha256=hashlib.sha256(data).hexdigest(),
        encoder_output=[] if own_encoder is None else output_sample(own_encoder, weights, size),
        training=training,
    )
    return {WEIGHTS: data, CARD: card_json(card)}


def card_json(card: Card) -> bytes:
    return card.model_dump_json(indent=1).encode()


def read_card(folder: Path) -> Card:
    if not (folder / CARD).is_file():
        raise InputError(
            f"{folder} is not a model: it has no {CARD}. Give a folder that `fewsweep train` or "
            "`export` wrote, or a URI such as models:/NAME@champion."
        )
    return parse_versioned(Card, (folder / CARD).read_bytes(), folder / CARD)


def require_weights(card: Card, data: bytes | None, source: object) -> bytes:
    """Return the bytes of a weights file, unless they are missing or are not the card's."""
    if data is None:
        raise Damaged(f"{source} is missing. Restore the model's folder.")
    if hashlib.sha256(data).hexdigest() != card.weights_sha256:
        raise Damaged(
            f"{source} is damaged: its checksum is not the one in {CARD}. Restore the model's "
            "folder, or train it again."
        )
    return data


def bundled_encoder(folder: Path) -> Path | None:
    """Return the folder of the pretrained encoder that came with a model, if one did."""
    return folder / ENCODER if (folder / ENCODER).is_dir() else None


def load_model(folder: Path, device: torch.device, encoder_folder: Path | None = None) -> Model:
    """Load a model's folder onto a device, ready to score.

    Its pretrained encoder is read from `encoder_folder` if that is given.
    """
    card, path = read_card(folder), folder / WEIGHTS
    data = require_weights(card, path.read_bytes() if path.is_file() else None, path)
    if card.code:
        log.warning("This model runs its own code from %s, stored in %s.", card.code.file, CARD)
    kind = stored_method(card.method, card.code)
    if gone := sorted(card.settings.keys() - kind.model_fields.keys()):
        message = "This fewsweep's %s has no setting %s, so the model's is ignored."
        log.warning(message, card.method, listing(gone))
    method = kind.from_stored(card.settings)
    bundled = encoder_folder or bundled_encoder(folder)
    if card.pretrained and bundled:
        from .pretrained.source import holds_encoder  # late, so that other exports can lack it

        if not holds_encoder(bundled, card.pretrained):
            raise Damaged(
                f"{bundled} is damaged: its checksum is not the one in {CARD}. Restore the "
                "model's folder."
            )
    size, weights = card.preprocessing.size, safetensors.torch.load(data)
    encoder, missing = rebuilt_encoder(method, size)
    if missing and not is_same_output(card.encoder_output, output_sample(encoder, weights, size)):
        raise missing
    network = Network(method, size, card.pretrained, bundled, encoder)
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise InputError(
            f"{folder / WEIGHTS} does not fit the network that {CARD} describes. If a later "
            "fewsweep wrote it, upgrade."
        ) from None
    return Model(network.to(device).eval(), card)

"""`resume.safetensors`: all that an unfinished trial needs to go on."""

import hashlib
import json
from dataclasses import dataclass
from typing import Self

import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor

from ...models.checkpoint import plain_copy
from ...models.errors import Damaged
from ...models.files import parse_versioned
from ...models.settings import Value
from .training_record import TrainingRecord

RESUME_FILE = "resume.safetensors"

# What the names of the network's, the best and the phase's tensors start with, in the file.
_PREFIXES = ("weights/", "best/", "optimiser/")


class _Header(BaseModel):
    version: int = 1
    settings: dict[str, Value]
    record: TrainingRecord


@dataclass(frozen=True)
class ResumeState:
    """A trial's state. It is one file, so that a kill leaves the old state or the new."""

    settings: dict[str, Value]
    record: TrainingRecord
    weights: dict[str, Tensor]
    best_weights: dict[str, Tensor]
    phase_state: dict[str, Tensor]

    def to_bytes(self) -> bytes:
        header = _Header(settings=self.settings, record=self.record).model_dump_json()
        groups = zip(_PREFIXES, (self.weights, self.best_weights, self.phase_state), strict=True)
        flat = {prefix + name: each for prefix, group in groups for name, each in group.items()}
        tensors = plain_copy(flat)
        metadata = {"fewsweep": header, "sha256": _checksum(header, tensors)}
        return safetensors.torch.save(tensors, metadata)

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> Self:
        try:
            flat = safetensors.torch.load(data)
        except (SafetensorError, KeyError):
            raise Damaged(f"{source} is damaged.") from None
        # safetensors gives the metadata of files only. It is in the JSON after the 8-byte length.
        index = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        metadata = index.get("__metadata__", {})
        text = metadata.get("fewsweep", "")
        # A file without a checksum is valid too.
        if "sha256" in metadata and metadata["sha256"] != _checksum(text, flat):
            raise Damaged(f"{source} is damaged.")
        header = parse_versioned(_Header, text, source)
        groups = (
            {key.removeprefix(prefix): each for key, each in flat.items() if key.startswith(prefix)}
            for prefix in _PREFIXES
        )
        return cls(header.settings, header.record, *groups)


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()

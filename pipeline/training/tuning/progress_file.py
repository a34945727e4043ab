"""A fine-tuning's file in the cache: its weights so far, and what it needs in order to resume."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import safetensors.torch
import torch
from torch import Tensor

from ....models.checkpoint import plain_copy
from ....models.files import write_whole

_CHECKSUM_BYTES = 32  # at the file's start


class TuningProgress(NamedTuple):
    steps: int
    weights: Mapping[str, Tensor]
    state: dict[str, Tensor]  # empty once it is finished

    def write(self, path: Path) -> None:
        tensors = {f"weights/{name}": each for name, each in self.weights.items()}
        tensors |= {f"state/{name}": each for name, each in self.state.items()}
        data = safetensors.torch.save(plain_copy(tensors | {"steps": torch.tensor(self.steps)}))
        write_whole({path: hashlib.sha256(data).digest() + data})

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read the file, or return None if it is missing or damaged."""
        with suppress(FileNotFoundError), path.open("rb") as file:
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
            if hashlib.sha256(data).digest() == checksum:
                tensors = safetensors.torch.load(data)
                weights, state = (
                    {k.removeprefix(kind): v for k, v in tensors.items() if k.startswith(kind)}
                    for kind in ("weights/", "state/")
                )
                return cls(int(tensors["steps"]), weights, state)
        return None

"""Training that many trials need. One does it and saves it in the cache, while the others wait."""

import hashlib
import json
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import safetensors.torch
import torch
from torch import Tensor

from ...models.checkpoint import plain_copy
from ...models.files import write_whole
from ..data.progress import Stage
from .encoder_store import mark_used
from .scoring import Diverged

SAVE_SECONDS = 60.0
_CHECKSUM_BYTES = 32  # at the file's start


class Training(Protocol):
    """A run whose every step is a function of its number, so that it can resume at any."""

    steps: int

    @property
    def weights(self) -> Mapping[str, Tensor]: ...

    def step(self, number: int) -> Tensor: ...

    def state(self) -> dict[str, Tensor]: ...

    def load_state(self, weights: Mapping[str, Tensor], state: dict[str, Tensor]) -> None: ...


class SavedTraining(NamedTuple):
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


def saved_path(cache: Path, identity: object, version: int) -> Path:
    """Return the file of a training. `identity` is all that it depends on, as a JSON value."""
    key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
    mark_used(folder := cache / "tuned" / f"{key}-v{version}")
    return folder / "progress"


def train_once(
    path: Path, build: Callable[[], Training], stage: str, rate: str, before: Iterable[Stage] = ()
) -> Generator[Stage, None, Mapping[str, Tensor]]:
    """Return the weights saved at `path`, and first do whatever is left of their training.

    `before` is work that only the training needs. `rate` names its learning rate's setting.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_suffix(".lock"), thread_local=False)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=1)
        except Timeout:
            yield Stage("Waiting for another trial to train the encoder", 0, 0)
    try:
        if (earlier := SavedTraining.read(path)) and not earlier.state:
            return earlier.weights
        yield from before
        training, saved = build(), time.monotonic()
        if earlier:
            training.load_state(earlier.weights, earlier.state)
        for number in range(earlier.steps if earlier else 0, training.steps):
            if not training.step(number).isfinite():
                raise Diverged(f"The loss diverged at step {number + 1:,}. Try a lower {rate}.")
            if time.monotonic() - saved >= SAVE_SECONDS:
                SavedTraining(number + 1, training.weights, training.state()).write(path)
                saved = time.monotonic()
            yield Stage(stage, number + 1, training.steps)
        SavedTraining(training.steps, training.weights, {}).write(path)
        return training.weights
    finally:
        lock.release()

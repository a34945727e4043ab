"""Checking a method on a device against float32 on the CPU, through the real training step."""

import os
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor, nn

from fewsweep.models.kernels.library import SWITCH
from fewsweep.models.settings import Value
from fewsweep.pipeline.training.evaluation import score_episodes
from fewsweep.pipeline.training.graphs import WARM_UP
from fewsweep.pipeline.training.trainer import Trainer

from .ours import open_trainer

# The gradient's error is relative to its norm. Rounding changes which of two near values a maximum
# picks, so even float32 differs by more than its last digits. A wrong gradient is off by about 1.
TOLERANCES = {
    "float32 loss": 1e-3,
    "float32 gradient": 0.05,
    "bf16 loss": 0.05,
    "bf16 gradient": 0.7,
    "accuracy": 0.02,
    "streamed loss": 1e-3,
    "graph loss": 0.02,
    "graph update": 0.3,
}
_STEPS = WARM_UP + 4
_SMALL: dict[str, Value] = {"queries": 4, "val_episodes": 30, "augment": "affine"}


class Findings(NamedTuple):
    errors: dict[str, float]
    fault: str | None  # what was raised, if the checks did not get to their end

    @property
    def problems(self) -> list[str]:
        beyond = [
            f"{name} is off by {error:.2g}"
            for name, error in self.errors.items()
            if not error <= TOLERANCES[name]
        ]
        return beyond + ([self.fault] if self.fault else [])


def check(pack: Path, method: str, device: str, threads: int) -> Findings:
    torch.set_num_threads(threads)
    torch.backends.cudnn.allow_tf32 = False  # so that float32 means float32
    errors: dict[str, float] = {}
    try:
        with tempfile.TemporaryDirectory() as scratch:
            for name, error in _errors(_Trainers(pack, Path(scratch), method), device):
                errors[name] = error
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        return Findings(errors, f"{cause} ({Path(place.filename).name}:{place.lineno})")
    return Findings(errors, None)


class _Trainers(NamedTuple):
    pack: Path
    folder: Path
    method: str

    def __call__(self, device: str, **settings: Value) -> Trainer:
        given = {**_SMALL, "method": self.method, **settings}
        trainer = open_trainer(self.pack, self.folder, device, given)
        for module in trainer.network.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0  # each kind of device draws other numbers
        return trainer


def _errors(trainers: _Trainers, device: str) -> Iterator[tuple[str, float]]:
    """The graph comes last, since a failed capture may spoil the process."""
    # With a negligible lr, LRPABN's second update of a step starts from the same weights too.
    reference = trainers("cpu", precision="float32", lr=1e-12)
    loss, gradient = _first_step(reference)
    for precision in ("float32", "bf16"):
        trainer = trainers(device, precision=precision, lr=1e-12)
        # So that a rehearsal on the CPU runs the forms that a GPU does.
        with patch.dict(os.environ, {SWITCH: "off"}):
            own_loss, own_gradient = _first_step(trainer)
        yield f"{precision} loss", _error(own_loss, loss)
        yield f"{precision} gradient", _error(own_gradient, gradient)
    _train(reference)  # so that batch norm has statistics
    trainer.network.load_state_dict(reference.network.state_dict())
    yield "accuracy", abs(_accuracy(trainer) - _accuracy(reference))
    if device != "cuda":
        return
    streamed = trainers(device, precision="float32", lr=1e-12)
    assert streamed.feed.resident is not None, "The pack was not kept on the GPU."
    streamed.feed.resident = None
    yield "streamed loss", _error(_first_step(streamed)[0], loss)
    # SGD, because Adam makes a full step of any gradient that is mere rounding.
    for optimiser in ("adam", "sgd"):
        eager, graphed = (
            trainers(device, cuda_graph=graph, optimiser=optimiser, lr=1e-4)
            for graph in (False, True)
        )
        start = _weights(eager)
        eager.step(range(1))
        with _refusing_to_wait():
            losses = _train(eager, first=1)
        replayed = _train(graphed)[1:]
        if optimiser == "adam":
            yield "graph loss", _error(replayed.cpu(), losses.cpu())
        else:
            yield "graph update", _error(_weights(graphed) - start, _weights(eager) - start)


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def _first_step(trainer: Trainer) -> tuple[Tensor, Tensor]:
    loss, weights = trainer.step(range(1)), trainer.network.parameters()
    return loss.cpu(), torch.cat([w.grad.flatten() for w in weights if w.grad is not None]).cpu()


def _train(trainer: Trainer, first: int = 0) -> Tensor:
    return torch.stack([trainer.step(range(n, n + 1)) for n in range(first, _STEPS)])


def _weights(trainer: Trainer) -> Tensor:
    return torch.cat([w.detach().flatten() for w in trainer.network.parameters()]).cpu()


def _accuracy(trainer: Trainer) -> float:
    given = (trainer.preprocessing, trainer.val_images, trainer.val_episodes)
    return score_episodes(trainer.network, *given, trainer.recipe.scoring_shape).accuracy


def _error(values: Tensor, expected: Tensor) -> float:
    return ((values - expected).norm() / expected.norm()).item()

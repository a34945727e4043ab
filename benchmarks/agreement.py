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
from fewsweep.pipeline.training.optimiser import Muon
from fewsweep.pipeline.training.phases.episodic import WARM_UP
from fewsweep.pipeline.training.process import tune_process
from fewsweep.pipeline.training.trainer import Trainer

from .ours import episodic_phase, open_trainer

# Errors are relative to the norm. Rounding changes which of two near values a maximum picks, so
# even float32 differs by more than its last digits. The encoder's gradient is measured by itself:
# another episode's is off by more than 1, while an untrained loss hardly depends on the images.
TOLERANCES = {
    "float32 loss": 1e-3,
    "float32 gradient": 0.1,
    "bf16 loss": 0.05,
    "bf16 gradient": 0.8,
    "scores": 0.05,
    "accuracy": 0.05,
    "muon update": 0.05,
    "streamed images": 0.0,
    "fused loss": 1e-3,
    "fused gradient": 0.1,
    "graph gradient": 0.2,
    "graph adam": 0.5,
    "graph sgd": 0.5,
    "graph muon": 0.5,
    "compiled loss": 1e-3,
    "compiled gradient": 0.1,
    "all loss": 0.05,
    "all gradient": 0.8,
}
# Each is checked and timed by itself, and then with all the others.
FAST_PATHS: dict[str, dict[str, Value]] = {
    "graph": {"cuda_graph": True},
    "fused": {"fused_neighbours": True},
    "compiled": {"compile_encoder": True},
}
FAST_PATHS["all"] = {key: True for path in FAST_PATHS.values() for key in path}
# So small that every step, and LRPABN's second update in one, starts from the same weights.
_STILL = 1e-12
_STEPS = WARM_UP + 4
_SMALL: dict[str, Value] = {"queries": 4, "val_episodes": 10, "augment": "affine"}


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


def check(
    pack: Path, settings: dict[str, Value], device: str, threads: int, path: str | None = None
) -> Findings:
    """With `path`, only that fast path is checked."""
    torch.set_num_threads(threads)
    if device == "cuda":
        tune_process()
    torch.backends.cudnn.allow_tf32 = False  # so that float32 means float32
    errors: dict[str, float] = {}
    try:
        with tempfile.TemporaryDirectory() as scratch:
            trainers = Trainers(pack, Path(scratch), settings)
            found = path_errors(trainers, device, path) if path else _errors(trainers, device)
            for name, error in found:
                errors[name] = error
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        return Findings(errors, f"{cause} ({Path(place.filename).name}:{place.lineno})")
    return Findings(errors, None)


class Trainers(NamedTuple):
    pack: Path
    folder: Path
    settings: dict[str, Value]

    def __call__(self, device: str, **settings: Value) -> Trainer:
        given = _SMALL | self.settings | settings
        trainer = open_trainer(self.pack, self.folder, device, given)
        for module in trainer.network.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0  # each kind of device draws other numbers
        return trainer


def _errors(trainers: Trainers, device: str) -> Iterator[tuple[str, float]]:
    reference = trainers("cpu", precision="float32", lr=_STILL)
    loss = _train(reference, 0, 1)
    for precision in ("bf16", "float32"):
        trainer = trainers(device, precision=precision, lr=_STILL)
        # So that a rehearsal on the CPU runs the forms that a GPU does.
        with patch.dict(os.environ, {SWITCH: "off"}):
            yield f"{precision} loss", _error(_train(trainer, 0, 1).cpu(), loss)
        parts = ["encoder"] if precision == "bf16" else ["encoder", ""]
        yield f"{precision} gradient", _gradient_error(trainer, reference, parts)
    _train(reference, 1, _STEPS)  # so that batch norm has statistics
    trainer.network.load_state_dict(reference.network.state_dict())
    with patch.dict(os.environ, {SWITCH: "off"}):
        scores, accuracy = _scores(trainer), _accuracy(trainer)
    yield "scores", _error(scores, _scores(reference))
    yield "accuracy", abs(accuracy - _accuracy(reference))
    if trainers.settings.get("optimiser") == "muon":
        updates = _muon_update(device, torch.float32), _muon_update("cpu", torch.float64)
        yield "muon update", _error(*updates)
    if device == "cuda":
        yield from _feeding_errors(trainers(device))
        # Last, since a failed capture may spoil the process.
        yield from graph_errors(trainers, device)


def _muon_update(device: str, dtype: torch.dtype) -> Tensor:
    """On given gradients: a network's own differ between devices, which would hide a fault."""
    gradients = torch.randn(2, 64, 64, 3, 3, generator=torch.Generator().manual_seed(0))
    weight = torch.zeros(64, 64, 3, 3).to(device, dtype, memory_format=torch.channels_last)
    muon = Muon([weight], {"lr": torch.ones((), device=device), "weight_decay": 0})
    for gradient in gradients:
        weight.grad = torch.empty_like(weight).copy_(gradient)
        muon.step()
    return weight.cpu()


def _feeding_errors(trainer: Trainer) -> Iterator[tuple[str, float]]:
    loader = episodic_phase(trainer).loader
    assert loader.resident is not None, "The pack was not kept on the GPU."
    images = loader.inputs(loader.load(0))
    _train(trainer, 0, 1)
    with _refusing_to_wait():
        _train(trainer, 1, 3)
        loader.resident = None
        streamed = loader.inputs(loader.load(0))
    yield "streamed images", _error(streamed, images)


def graph_errors(trainers: Trainers, device: str) -> Iterator[tuple[str, float]]:
    """Against eager steps on the same device."""
    pair = [trainers(device, cuda_graph=graph, lr=_STILL) for graph in (True, False)]
    for trainer in pair:
        _train(trainer, 0, _STEPS)
    yield "graph gradient", _gradient_error(pair[0], pair[1], ["encoder"])
    # In float32 and with small steps, or rounding alone would part the two runs.
    rates = {"adam": 1e-6, "sgd": 1e-5}
    if trainers.settings.get("optimiser") == "muon":
        rates["muon"] = 1e-6
    for optimiser, lr in rates.items():
        updates = []
        for graph in (True, False):
            trainer = trainers(
                device, cuda_graph=graph, optimiser=optimiser, lr=lr, precision="float32"
            )
            _train(trainer, 0, WARM_UP)
            start = _weights(trainer)
            _train(trainer, WARM_UP, _STEPS)
            updates.append(_weights(trainer) - start)
        yield f"graph {optimiser}", _error(*updates)


def path_errors(trainers: Trainers, device: str, path: str) -> Iterator[tuple[str, float]]:
    """Against eager steps on the same device: in float32, and all together as they are used."""
    precision = "auto" if path == "all" else "float32"
    pair = [trainers(device, lr=_STILL, precision=precision, **on) for on in (FAST_PATHS[path], {})]
    yield f"{path} loss", _error(*(_train(trainer, 0, _STEPS) for trainer in pair))
    yield f"{path} gradient", _gradient_error(pair[0], pair[1], ["encoder"])


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def _gradient_error(trainer: Trainer, reference: Trainer, parts: list[str]) -> float:
    """The worst among some modules of the network, in the last step."""

    def gradient(owner: Trainer, part: str) -> Tensor:
        weights = owner.network.get_submodule(part).parameters()
        return torch.cat([w.grad.flatten() for w in weights if w.grad is not None]).cpu()

    errors = [_error(gradient(trainer, part), gradient(reference, part)) for part in parts]
    return torch.tensor(errors).max().item()  # which keeps a NaN


def _train(trainer: Trainer, first: int, end: int) -> Tensor:
    return torch.stack([episodic_phase(trainer).step(range(n, n + 1)) for n in range(first, end)])


@torch.no_grad()
def _accuracy(trainer: Trainer) -> float:
    return trainer.validator.score().score(trainer.validator.pack, "val").accuracy


def _scores(trainer: Trainer) -> Tensor:
    """An episode's logits, less what a query's row or a class's column has in common."""
    network, episode = trainer.network.eval(), trainer.validator.episodes[0]
    pixels = torch.from_numpy(trainer.validator.images.take(episode)).to(network.device)
    images = trainer.validator.preprocessing.evaluation_view(pixels)
    logits = network(images, trainer.validator.shape.counts).cpu().double()
    logits -= logits.mean(1, keepdim=True)
    return logits - logits.mean(0)


def _weights(trainer: Trainer) -> Tensor:
    return torch.cat([w.detach().flatten() for w in trainer.network.parameters()]).cpu()


def _error(values: Tensor, expected: Tensor) -> float:
    return ((values - expected).norm() / expected.norm()).item()

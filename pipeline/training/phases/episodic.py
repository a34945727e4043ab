"""Training on episodes, with the head's losses and, if asked for, a loss over all classes."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ....models.heads.base import TrainingBatch, descriptors
from ....models.heads.neighbours import fused_search
from ....models.network import split_episode
from ....models.settings import Settings, Value
from ...data.sampling import EpisodeShape
from ..batches import Batch
from ..optimiser import Optimisers, build_schedule, take_named
from ..process import random_generator, runtime_on, uses_bf16
from ..protocols import ProtocolName
from ..scoring import query_labels
from ..settings import Task
from .base import Phase, TrialParts

_INITIAL_SCALE, _INITIAL_SPREAD = 10.0, 0.1

# Steps that cuDNN needs to choose its algorithms, and the optimiser to make its state.
WARM_UP = 3

# Odd, so that seeds stay apart in the 32 bits that the CPU's generator keeps.
_SEED_STRIDE = 1_000_000_007
_CLASS_LOSS = "class_loss/"


class ClassLoss(nn.Module):
    """A cosine classifier of an image's mean standardised descriptor. No model keeps it.

    An episode sets an image against a few classes. This sets it against every one, at little cost.
    """

    def __init__(self, classes: int, channels: int) -> None:
        super().__init__()
        self.directions = nn.Parameter(torch.randn(classes, channels) * _INITIAL_SPREAD)
        self.scale = nn.Parameter(torch.tensor(_INITIAL_SCALE))

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        rows = descriptors(features)
        embeddings = F.normalize(F.layer_norm(rows, rows.shape[2:]).mean(1))
        return F.cross_entropy(self.scale * embeddings @ F.normalize(self.directions).T, classes)


class GraphedStep:
    """A step that calls `work`, or replays its capture. Every call trains, the warm-up included.

    Whatever changes from step to step must be in a tensor: the batches, and the learning rates.
    """

    def __init__(self, work: Callable[[Sequence[Batch]], Tensor]) -> None:
        self._work = work
        self._stream = torch.cuda.Stream()
        self._calls = 0
        self._captured: tuple[torch.cuda.CUDAGraph, Sequence[Batch], Tensor] | None = None

    def __call__(self, episodes: Sequence[Batch]) -> Tensor:
        self._calls += 1
        # A phase's last step may have fewer episodes than the capture.
        is_short = self._captured is not None and len(episodes) != len(self._captured[1])
        if self._calls <= WARM_UP or is_short:
            return self._run_eagerly(episodes)
        if self._captured is None:
            graph = torch.cuda.CUDAGraph()
            # Thread-local, because Ray's own threads go on while this one captures.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._captured = graph, episodes, self._work(episodes)
        graph, places, result = self._captured
        for place, episode in zip(places, episodes, strict=True):
            for old, new in zip(place, episode, strict=True):
                old.copy_(new)
        graph.replay()
        return result.clone()

    def _run_eagerly(self, episodes: Sequence[Batch]) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # run outside a capture
            result = self._work(episodes)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result.clone()


class EpisodicSettings(Settings):
    protocol: ProtocolName = "none"  # a paper, whose settings become the defaults
    train_way: int = Field(ge=2)  # classes in a training episode; by default `way`, or 5 for `all`
    train_shot: int = Field(ge=1)  # examples of each class in training; by default `shot`
    train_queries: int = Field(ge=1)  # queries of each class in training; by default `queries`
    # A budget in training images. Unless it is 0, `episodes` follows from it, so that trials with
    # episodes of different sizes see as many images.
    images: int = Field(0, ge=0)
    episodes: int = Field(20_000, ge=1)  # training episodes
    # Episodes between evaluations, by default an eighth of them. The best weights are kept.
    eval_every: int = Field(default_factory=lambda given: math.ceil(given["episodes"] / 8), ge=1)
    episodes_per_step: int = Field(1, ge=1)  # episodes whose mean loss makes one update
    # `sgd` has Nesterov momentum of 0.9. `muon` (Jordan et al., 2024) makes the updates of
    # convolutions orthogonal, and leaves the first one and all other weights to Adam.
    optimiser: Literal["adam", "sgd", "muon"] = "adam"
    weight_decay: float = Field(0.0, ge=0)  # an L2 penalty on all weights
    decoupled_decay: float = Field(0.0, ge=0)  # decay as in AdamW, sparing scales and biases
    lr: float = Field(1e-3, gt=0)  # the learning rate, at its highest
    # `halving` halves the rate every `lr_halve_every` episodes, and `tenfold` divides it by ten.
    # `cosine` warms up over 5% of training, then falls to 0.
    schedule: Literal["halving", "tenfold", "cosine"] = "halving"
    # Episodes between those cuts, by default a third of them. With 0, the rate is never cut.
    lr_halve_every: int = Field(
        default_factory=lambda given: math.ceil(given["episodes"] / 3), ge=0
    )
    # The weight of a second loss, which classifies each image among all the training classes. It
    # does nothing on a pretrained encoder.
    class_loss: float = Field(0.0, ge=0)

    @staticmethod
    def defaults_for(task: Task) -> dict[str, Value]:
        """Return the defaults that give training episodes the shape of the task's."""
        return {"train_way": task.usual_way, "train_shot": task.shot, "train_queries": task.queries}

    @property
    def shape(self) -> EpisodeShape:
        return EpisodeShape(self.train_way, self.train_shot, self.train_queries)

    def budget(self, parameters: int) -> int:
        """Return the episodes to train for. With no weights to train, one gives the loss."""
        return self.episodes if parameters else 1


class EpisodicPhase(Phase):
    def __init__(self, parts: TrialParts) -> None:
        network, loader, recipe = parts.network, parts.loader, parts.config.recipe
        device = network.device
        self._network, self.loader, self._recipe = network, loader, recipe
        self.episodes = recipe.budget(network.parameter_count())
        self.episodes_per_step = recipe.episodes_per_step
        self._labels = query_labels(recipe.shape, device)
        self._progress = torch.zeros((), device=device)  # a tensor, for a CUDA graph to read
        runtime = self._runtime = runtime_on(device, parts.config.runtime)
        self._bf16, graphed = uses_bf16(runtime, device), runtime.cuda_graph
        # Only training uses the compiled encoder, so that no score depends on the runtime.
        self._encoder: Callable[[Tensor], Tensor] = network.encode
        if runtime.compile_encoder:
            self._encoder = torch.compile(network.encode, dynamic=False)
        self._graph = GraphedStep(self._update_from) if graphed else None
        weights, self._class_loss = list(network.parameters()), None
        if recipe.class_loss and not network.frozen_encoder:
            self._class_loss = ClassLoss(len(loader.class_sizes), network.channels).to(device)
            weights += self._class_loss.parameters()
        self._optimisers = Optimisers(weights, recipe, device, graphed)
        self._schedule, self._generator = build_schedule(recipe), random_generator(device)

    def step(self, episodes: range) -> Tensor:
        """Update on the episodes' mean loss, and return the sum of the head's main loss."""
        self._optimisers.scale_rate(self._schedule(episodes.start))
        self._progress.fill_(episodes.start / self.episodes)
        self._generator.manual_seed(self._recipe.seed * _SEED_STRIDE + episodes.start)  # dropout
        if self._graph:
            return self._graph(list(map(self.loader.load, episodes)))
        return self._update(len(episodes), lambda index: self.loader.load(episodes[index]))

    def state(self) -> dict[str, Tensor]:
        own = self._class_loss.state_dict(prefix=_CLASS_LOSS) if self._class_loss else {}
        return self._optimisers.state() | own

    def load_state(self, state: dict[str, Tensor]) -> None:
        rest = dict(state)
        if self._class_loss:
            self._class_loss.load_state_dict(take_named(rest, _CLASS_LOSS))
        self._optimisers.load_state(rest)

    def _update_from(self, batches: Sequence[Batch]) -> Tensor:
        return self._update(len(batches), batches.__getitem__)

    def _update(self, count: int, batch: Callable[[int], Batch]) -> Tensor:
        """Update once for each objective. Gradients add up episode by episode, to save memory."""

        @lru_cache(1)
        def episode(index: int) -> tuple[Tensor, Tensor]:
            loaded = batch(index)
            return self.loader.inputs(loaded), loaded.classes

        objectives, counts = self._network.head.objectives(), self._recipe.shape.counts
        for objective in objectives:
            self._optimisers.zero_grad()
            total = torch.zeros((), device=self._network.device)
            for index in range(count):
                inputs, classes = episode(index)
                features = self._encode(inputs)
                with fused_search(self._runtime.fused_neighbours):
                    loss = objective(*split_episode(features, counts), self._labels)
                total += loss.detach()
                if self._class_loss and objective is objectives[-1]:
                    loss = loss + self._recipe.class_loss * self._class_loss(features, classes)
                if self._network.has_loss_on_batch and objective is objectives[-1]:
                    given = TrainingBatch(inputs, features, classes, self._progress, self._encode)
                    loss = loss + self._network.head.loss_on_batch(given)
                # On a frozen encoder, a loss may have no weight to act on.
                if loss.requires_grad or not self._network.frozen_encoder:
                    (loss / count).backward()
            self._optimisers.step()
        return total

    def _encode(self, inputs: Tensor) -> Tensor:
        """Encode a batch as float32, which the heads' powers, roots and near ties need."""
        network = self._network
        if encoder := network.frozen_encoder:
            return encoder.whiten(inputs)
        # With autocast's cache, a graph would go on using old copies of the weights.
        bf16 = partial(torch.autocast, network.device.type, torch.bfloat16, cache_enabled=False)
        with bf16() if self._bf16 else nullcontext():
            return self._encoder(inputs).float()

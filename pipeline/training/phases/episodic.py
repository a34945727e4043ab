"""Training on episodes, with the losses of the method's head and, if asked, the class loss."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial

import torch
from torch import Tensor

from ....models.heads.neighbours import fused_search
from ....models.network import Network, split_episode
from ..batches import Batch, BatchLoader
from ..class_loss import ClassLoss
from ..cuda_graphs import GraphedStep
from ..learning_rate import build_schedule
from ..optimiser import Optimisers, take_named
from ..process import random_generator, runtime_on, uses_bf16
from ..scoring import query_labels
from ..settings import Recipe, Runtime
from ..training_record import episode_budget
from .base import Phase

# Odd, so that seeds stay apart in the 32 bits that the CPU's generator keeps.
_SEED_STRIDE = 1_000_000_007
_CLASS_LOSS = "class_loss/"


class EpisodicPhase(Phase):
    def __init__(
        self, network: Network, loader: BatchLoader, recipe: Recipe, runtime: Runtime
    ) -> None:
        device = network.device
        self._network, self.loader, self._recipe = network, loader, recipe
        self.episodes = episode_budget(recipe, network.parameter_count())
        self.episodes_per_step = recipe.episodes_per_step
        self._labels = query_labels(recipe.shape, device)
        runtime = self._runtime = runtime_on(device, runtime)
        self._bf16, graphed = uses_bf16(runtime, device), runtime.cuda_graph
        # For training alone, whose shapes never change. So no score depends on the runtime.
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
        """The update is on the episodes' mean loss. Only the head's main loss is returned."""
        self._optimisers.scale_rate(self._schedule(episodes.start))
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
        """Gradients add up one episode at a time, so memory does not grow with the step."""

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
                # On a frozen encoder, a loss may have no weight to act on.
                if loss.requires_grad or not self._network.frozen_encoder:
                    (loss / count).backward()
            self._optimisers.step()
        return total

    def _encode(self, inputs: Tensor) -> Tensor:
        """Heads get float32, because their powers, roots and near ties need its precision."""
        network = self._network
        if encoder := network.frozen_encoder:
            return encoder.whiten(inputs)
        # With autocast's cache, a graph would go on using old copies of the weights.
        bf16 = partial(torch.autocast, network.device.type, torch.bfloat16, cache_enabled=False)
        with bf16() if self._bf16 else nullcontext():
            return self._encoder(inputs).float()

"""One update of a network. Nothing here waits for the device."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial

import torch
from torch import Tensor

from ...models.heads.base import Support
from ...models.network import Network, split_episode
from .config import Recipe
from .evaluation import query_labels
from .feed import Feed, Inputs
from .graphs import Replayer

_MOMENTUM = 0.9
# Odd, so that seeds stay apart in the 32 bits that the CPU's generator keeps.
_SEED_STRIDE = 1_000_000_007


def uses_bf16(recipe: Recipe, device: torch.device) -> bool:
    if recipe.precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return recipe.precision == "bf16"


def uses_graph(recipe: Recipe, device: torch.device) -> bool:
    return recipe.cuda_graph and device.type == "cuda"


class Step:
    def __init__(self, network: Network, feed: Feed, recipe: Recipe) -> None:
        self._network, self._feed, self._recipe = network, feed, recipe
        self._device = device = network.device
        self._labels = query_labels(recipe.training_shape, device)
        self._bf16, graphed = uses_bf16(recipe, device), uses_graph(recipe, device)
        self._replayer = Replayer(self._update_from) if graphed else None
        self.optimiser = _optimiser(network, recipe, capturable=graphed and device.type == "cuda")
        self._generator = (
            torch.cuda.default_generators[device.index]
            if device.type == "cuda"
            else torch.default_generator
        )

    def __call__(self, episodes: range) -> Tensor:
        """Update on the mean loss of some episodes, and return the sum of their main losses."""
        self.optimiser.param_groups[0]["lr"] = lr = self._recipe.lr_after(episodes.start)
        self._generator.manual_seed(self._recipe.seed * _SEED_STRIDE + episodes.start)  # dropout
        if self._replayer:
            return self._replayer(list(map(self._feed.load, episodes)), (lr, len(episodes)))
        return self._update(len(episodes), lambda index: self._feed.load(episodes[index]))

    def _update_from(self, episodes: Sequence[Inputs]) -> Tensor:
        return self._update(len(episodes), episodes.__getitem__)

    def _update(self, count: int, inputs: Callable[[int], Inputs]) -> Tensor:
        """Gradients add up one episode at a time, so memory does not grow with the step."""
        images = lru_cache(1)(lambda index: self._feed.images(inputs(index)))
        for objective in self._network.head.objectives():
            self.optimiser.zero_grad()
            total = torch.zeros((), device=self._device)
            for index in range(count):
                loss = objective(*self._encode(images(index)), self._labels)
                # On a frozen encoder, a loss may have no weight to act on.
                if loss.requires_grad or not self._network.frozen:
                    (loss / count).backward()
                total += loss.detach()
            self.optimiser.step()
        return total

    def _encode(self, images: Tensor) -> tuple[Support, Tensor]:
        """Heads get float32: their powers, roots, covariances and near ties need its digits."""
        counts = self._recipe.training_shape.counts
        if frozen := self._network.frozen:
            return split_episode(frozen.whiten(images), counts)
        # A graph would keep the cache's copies of the weights after they had changed.
        bf16 = partial(torch.autocast, self._device.type, torch.bfloat16, cache_enabled=False)
        with bf16() if self._bf16 else nullcontext():
            features = self._network.encode(images)
        return split_episode(features.float(), counts)


def _optimiser(network: Network, recipe: Recipe, capturable: bool) -> torch.optim.Optimizer:
    # As a group, which may be empty.
    weights, decay = [{"params": list(network.parameters())}], recipe.weight_decay
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(weights, recipe.lr, _MOMENTUM, weight_decay=decay, nesterov=True)
    return torch.optim.Adam(
        weights, recipe.lr, weight_decay=decay, fused=True, capturable=capturable
    )

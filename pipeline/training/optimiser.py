"""Building a recipe's optimisers, and their state as named tensors for a checkpoint."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, Optimizer

from .learning_rate import rate_tensor
from .muon import Muon, suits_muon

if TYPE_CHECKING:
    from .phases.episodic import EpisodicSettings

_MOMENTUM = 0.9
_FILTERS = "filters/"


class Optimisers:
    """A recipe's optimiser or, with `muon`, its two. `weights` may be empty."""

    def __init__(
        self,
        weights: Sequence[nn.Parameter],
        recipe: "EpisodicSettings",
        device: torch.device,
        graphed: bool,
    ) -> None:
        self._recipe, self._rate = recipe, rate_tensor(recipe.lr, device)
        # Scales and biases do not decay, or a head's learned scale would be held down.
        self._matrices = [each for each in weights if each.ndim > 1 and recipe.decoupled_decay]
        is_muon = recipe.optimiser == "muon"
        rest = [each for each in weights if not (is_muon and suits_muon(each))]
        options: dict[str, Any] = {"lr": self._rate, "weight_decay": recipe.weight_decay}
        # Fused, since only those forms read the rate's tensor without waiting for a GPU.
        main: Optimizer
        if recipe.optimiser == "sgd":
            main = SGD([{"params": rest, **options}], momentum=_MOMENTUM, nesterov=True, fused=True)
            # Fused SGD fails if only some weights have a buffer, as when a loss misses some.
            for weight in rest:
                main.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        else:
            capturable = graphed and device.type == "cuda"
            main = Adam([{"params": rest, **options}], fused=True, capturable=capturable)
        # By the prefix of their tensors' names in a checkpoint, the longer first.
        self._parts: dict[str, Optimizer] = {"": main}
        if is_muon:
            filters = list(filter(suits_muon, weights))
            self._parts = {_FILTERS: Muon([{"params": filters}], options), "": main}

    def scale_rate(self, factor: float) -> None:
        self._rate.fill_(self._recipe.lr * factor)

    def zero_grad(self) -> None:
        for part in self._parts.values():
            part.zero_grad()

    @torch.no_grad()
    def step(self) -> None:
        if decaying := [each for each in self._matrices if each.grad is not None]:
            kept = 1 - self._rate.float() * self._recipe.decoupled_decay
            for weight in decaying:
                weight.mul_(kept)
        for part in self._parts.values():
            part.step()

    def state(self) -> dict[str, Tensor]:
        return {
            prefix + name: tensor
            for prefix, part in self._parts.items()
            for name, tensor in optimiser_tensors(part).items()
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        rest = dict(state)
        for prefix, part in self._parts.items():
            restore_optimiser(part, take_named(rest, prefix))
            part.param_groups[0]["lr"] = self._rate  # of which loading made a copy


def take_named(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Remove the tensors whose names have the prefix, and return them without it."""
    return {k.removeprefix(prefix): tensors.pop(k) for k in [*tensors] if k.startswith(prefix)}


def optimiser_tensors(optimiser: Optimizer) -> dict[str, Tensor]:
    slots = optimiser.state_dict()["state"]
    return {f"{index}/{name}": value for index in slots for name, value in slots[index].items()}


def restore_optimiser(optimiser: Optimizer, tensors: dict[str, Tensor]) -> None:
    weights, state = _weights(optimiser), optimiser.state_dict()
    for key, tensor in tensors.items():
        index, name = key.split("/")
        weight = weights[int(index)]
        if tensor.shape == weight.shape and tensor.ndim:
            # The fused update walks memory, so a moment must be laid out as its weight is.
            tensor = torch.empty_like(weight).copy_(tensor)
        state["state"].setdefault(int(index), {})[name] = tensor
    optimiser.load_state_dict(state)


def _weights(optimiser: Optimizer) -> list[Tensor]:
    return [weight for group in optimiser.param_groups for weight in group["params"]]

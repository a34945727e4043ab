"""A recipe's optimisers, and the schedule of their learning rate."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, Optimizer

if TYPE_CHECKING:
    from .phases.episodic import EpisodicSettings

# From the episodes that a phase has done to the factor on the rate.
Schedule = Callable[[int], float]

_WARM_UP = 0.05

_MUON_MOMENTUM = 0.95
# Of the polynomial whose repetition takes every singular value to about one.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_REPEATS = 5
# The usual size of an entry of Adam's update. Matching it lets one rate serve both.
_ADAM_RMS = 0.2
_COLOURS = 3

_MOMENTUM = 0.9
_FILTERS = "filters/"


def warm_cosine(done: int, total: int, warm_up: float) -> float:
    """Compute a factor that rises over the share `warm_up`, and falls to zero as half a cosine."""
    return min(1.0, (done + 1) / (warm_up * total)) * (1 + math.cos(math.pi * done / total)) / 2


def build_schedule(recipe: "EpisodicSettings") -> Schedule:
    if recipe.schedule == "cosine":
        return lambda episodes: warm_cosine(episodes, recipe.episodes, _WARM_UP)
    if not recipe.lr_halve_every:
        return lambda episodes: 1.0
    cut = 0.5 if recipe.schedule == "halving" else 0.1
    return lambda episodes: cut ** (episodes // recipe.lr_halve_every)


def rate_tensor(rate: float, device: torch.device) -> Tensor:
    """Put a rate in a tensor, which a CUDA graph reads at each replay. A number would be fixed."""
    # The fused updates read a float32 on a GPU, and a double on a CPU.
    dtype = torch.float32 if device.type == "cuda" else torch.float64
    return torch.tensor(rate, dtype=dtype, device=device)


def suits_muon(weight: Tensor) -> bool:
    """Whether a weight is a convolution's, and one that does not read the pixels."""
    return weight.ndim == 4 and weight.shape[1] > _COLOURS


class Muon(Optimizer):
    """Muon (Jordan et al., 2024): momentum whose update is made orthogonal.

    PyTorch's own takes only matrices, and works in bfloat16, which is slow on most CPUs.

    Its `lr` is a tensor, and its `weight_decay` an L2 penalty.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                gradient = weight.grad.add(weight, alpha=group["weight_decay"])
                momentum = state["momentum"].lerp_(gradient, 1 - _MUON_MOMENTUM)
                # Channels-last, so that this is a view.
                ahead = gradient.lerp(momentum, _MUON_MOMENTUM).permute(0, 2, 3, 1)
                matrix = ahead.flatten(1)
                update = _orthogonal(matrix).reshape(ahead.shape).permute(0, 3, 1, 2)
                size = _ADAM_RMS * math.sqrt(max(matrix.shape))
                weight.addcmul_(update, group["lr"].float(), value=-size)


def _orthogonal(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / matrix.norm().clamp_min(1e-12)
    for _ in range(_REPEATS):
        gram = matrix @ matrix.T
        higher = torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        matrix = torch.addmm(matrix, higher, matrix, beta=_LINEAR)
    return matrix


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

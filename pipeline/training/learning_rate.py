"""The learning rate: its schedule, and the tensor through which an optimiser reads it."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from .phases.episodic import EpisodicSettings

# From the episodes that a phase has done to the factor on the rate.
Schedule = Callable[[int], float]

_WARM_UP = 0.05


def warm_cosine(done: int, total: int, warm_up: float) -> float:
    """Compute a factor that rises over the share `warm_up`, and falls to zero as half a cosine."""
    return min(1.0, (done + 1) / (warm_up * total)) * (1 + math.cos(math.pi * done / total)) / 2


def build_schedule(recipe: "EpisodicSettings") -> Schedule:
    if recipe.schedule == "cosine":
        return lambda episodes: warm_cosine(episodes, recipe.episodes, _WARM_UP)
    if not recipe.lr_halve_every:
        return lambda episodes: 1.0
    return lambda episodes: 0.5 ** (episodes // recipe.lr_halve_every)


def rate_tensor(rate: float, device: torch.device) -> Tensor:
    """Put a rate in a tensor, which a CUDA graph reads at each replay. A number would be fixed."""
    # The fused updates read a float32 on a GPU, and a double on a CPU.
    dtype = torch.float32 if device.type == "cuda" else torch.float64
    return torch.tensor(rate, dtype=dtype, device=device)

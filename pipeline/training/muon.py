"""Muon (Jordan et al., 2024): momentum whose update is made orthogonal, filter bank by filter bank.

PyTorch's own takes only matrices, and works in bfloat16, which is slow on most CPUs.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

_MOMENTUM = 0.95
# Of the polynomial whose repetition takes every singular value to about one.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_REPEATS = 5
# The usual size of an entry of Adam's update. Matching it lets one rate serve both.
_ADAM_RMS = 0.2
_COLOURS = 3


def suits_muon(weight: Tensor) -> bool:
    """Whether a weight is a convolution's, and one that does not read the pixels."""
    return weight.ndim == 4 and weight.shape[1] > _COLOURS


class Muon(Optimizer):
    """Its `lr` is a tensor, and its `weight_decay` an L2 penalty."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                gradient = weight.grad.add(weight, alpha=group["weight_decay"])
                momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
                # Channels-last, so that this is a view.
                ahead = gradient.lerp(momentum, _MOMENTUM).permute(0, 2, 3, 1)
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

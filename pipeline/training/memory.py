"""Estimating a trial's GPU memory before it has a GPU, from a step on tensors that hold no data."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from ...models.network import Network, split_episode
from .batches import RESIDENT_SHARE
from .config import TrialConfig
from .scoring import query_labels

_META = torch.device("meta")
# An allowance for CUDA's own context, cuDNN's workspace, and the blocks in which a head scores.
_FIXED_GIB = 1.0
_BYTES_PER_WEIGHT = 16  # with its gradient and the optimiser's two moments
_BACKWARD = 1.25  # a step's peak, over what its forward pass keeps


def gpu_gib_needed(config: TrialConfig, size: int) -> float:
    """Estimate the share of a card that a trial needs, in GiB, or give 0 if that cannot be done.

    It leaves out fine-tuning's activations. A trial that it underrates runs again with more.
    """
    # A user's head may read values, and any other fault is for the trial itself to report.
    with suppress(Exception):
        return _FIXED_GIB + step_bytes(config, size) / (1 - RESIDENT_SHARE) / 2**30
    return 0


def step_bytes(config: TrialConfig, size: int) -> float:
    """Estimate the tensors' bytes at the peak of a step on a GPU."""
    network, shape = Network(config.method, size, config.pinned).to(_META), config.recipe.shape
    images = torch.empty(shape.images, 3, size, size, device=_META)
    features, by_encoder = _kept(partial(network.encode, images), config.runtime.precision)
    episode = *split_episode(features, shape.counts), query_labels(shape, _META)
    by_head = max(_kept(partial(loss, *episode))[1] for loss in network.head.objectives())
    weights = _BYTES_PER_WEIGHT * network.parameter_count()
    if network.pretrained:
        each = _BYTES_PER_WEIGHT if config.recipe.fine_tunes else torch.float32.itemsize
        weights += each * network.pretrained.shared_backbone.parameter_count
    return weights + _BACKWARD * (by_encoder + by_head)


def _kept(work: Callable[[], Tensor], precision: str = "float32") -> tuple[Tensor, float]:
    """Run a forward pass, and count the bytes that it keeps for the backward one."""
    sizes: dict[torch.UntypedStorage, float] = {}

    def note(tensor: Tensor) -> None:
        is_halved = precision != "float32" and tensor.is_floating_point()
        sizes[tensor.untyped_storage()] = tensor.untyped_storage().nbytes() / (1 + is_halved)

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        return work(), sum(sizes.values())

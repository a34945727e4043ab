"""Training some weights, and a cosine classifier, to tell the training classes apart."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from ..learning_rate import warm_cosine
from ..optimiser import optimiser_tensors, restore_optimiser
from .batches import Embed

BATCH = 32
_SCALE, _WEIGHT_DECAY = 16.0, 0.01
# Taken off the right class's cosine, so that classes go on tightening once they are told apart.
_MARGIN = 0.2
_CLASSIFIER_LR = 1e-3
_WARM_UP = 0.1  # of the steps
_MAX_GRADIENT = 1.0


class CosineTraining:
    """A run whose every step is a function of the seed and its number, so it can resume at any."""

    def __init__(
        self,
        weights: Mapping[str, nn.Parameter],
        embed: Embed,
        embeddings: Tensor,
        class_sizes: Sequence[int],
        *,
        epochs: int,
        lr: float,
        seed: int,
    ) -> None:
        """Set up the run. `embeddings` are the training images' before it, class after class."""
        self.weights, self._embed, self._seed = weights, embed, seed
        self._rates = (lr, _CLASSIFIER_LR)
        self._labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
        self._steps_in_epoch = math.ceil(len(self._labels) / BATCH)
        # A CPU takes a batch in halves, which is as quick and needs half the memory.
        self._parts = 2 if embeddings.is_cpu else 1
        self.steps = epochs * self._steps_in_epoch
        # It starts from the classes' means, so that no step undoes what pretraining has learned.
        self._centre = embeddings.mean(0)
        units = F.normalize(embeddings - self._centre).split(list(class_sizes))
        self._classes = nn.Parameter(F.normalize(torch.stack([each.mean(0) for each in units])))
        self._trained = [each.requires_grad_() for each in weights.values()]
        groups: list[dict[str, Any]] = [{"params": self._trained}, {"params": [self._classes]}]
        self._optimiser = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)

    def step(self, number: int) -> Tensor:
        epoch, place = divmod(number, self._steps_in_epoch)
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._labels))
        positions = np.array_split(order, self._steps_in_epoch)[place].astype(np.int32)
        factor = warm_cosine(number, self.steps, _WARM_UP)
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor
        random = np.random.default_rng([self._seed, epoch, place + 1])
        self._optimiser.zero_grad()
        loss = self._centre.new_zeros(())
        for part in np.array_split(positions, min(len(positions), self._parts)):
            share = self._summed_loss(part, random) / len(positions)
            share.backward()
            loss += share.detach()
        nn.utils.clip_grad_norm_(self._trained, _MAX_GRADIENT)
        self._optimiser.step()
        return loss

    def _summed_loss(self, positions: NDArray[np.int32], random: np.random.Generator) -> Tensor:
        embeddings = self._embed(positions, random)
        cosines = F.normalize(embeddings - self._centre) @ F.normalize(self._classes).T
        labels = torch.from_numpy(self._labels[positions]).to(cosines.device)
        margins = _MARGIN * F.one_hot(labels, len(self._classes))
        return F.cross_entropy(_SCALE * (cosines - margins), labels, reduction="sum")

    def state(self) -> dict[str, Tensor]:
        """Return what is needed to resume, apart from `weights`."""
        return {"classes": self._classes, **optimiser_tensors(self._optimiser)}

    @torch.no_grad()
    def load_state(self, weights: Mapping[str, Tensor], state: dict[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(weights[name])
        self._classes.copy_(state["classes"])
        restore_optimiser(self._optimiser, {k: v for k, v in state.items() if k != "classes"})

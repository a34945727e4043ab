"""Fine-tuning a pretrained encoder's last blocks, by classifying the training classes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from ...models.pretrained.blocks import Blocks, Depth, QuickEmbedder
from ..data.augment import Augmentation
from ..data.names import Split
from ..data.pack import SplitRows
from .encoder_store import EncoderStore, has_space
from .optimiser import optimiser_tensors, restore_optimiser, warm_cosine

# Fine-tuning reads the mirror images. The validation images' store makes encoding them again quick.
VIEWS: tuple[tuple[Split, bool], ...] = (("train", False), ("val", False), ("train", True))

Embed = Callable[[NDArray[np.int32], np.random.Generator], Tensor]

# The share of a transformer's patches that a step sees. Leaving out the rest also augments it.
KEPT_PATCHES = 0.5

BATCH = 32
_SCALE, _WEIGHT_DECAY = 16.0, 0.01
# Taken off the right class's cosine, so that classes go on tightening once they are told apart.
_MARGIN = 0.2
_CLASSIFIER_LR = 1e-3
_WARM_UP = 0.1  # of the steps
_MAX_GRADIENT = 1.0


def stored_depths(store: EncoderStore, depths: Iterable[Depth]) -> list[int]:
    """Choose those of `depths` that there is room to store, in order. A GPU needs no store."""
    chosen: list[int] = []
    if store.device.type != "cpu":
        return chosen
    for depth in dict.fromkeys(store.blocks.limited(each) for each in depths if each):
        if depth != "all" and store.blocks.can_resume(depth):
            missing = sum(store.missing_bytes(s, [*chosen, depth], mirror) for s, mirror in VIEWS)
            if has_space(store.cache, store_bytes(store, [*chosen, depth]), missing):
                chosen.append(depth)
    return chosen


def store_bytes(store: EncoderStore, depths: list[int]) -> int:
    images = sum(sum(store.pack.manifest.splits[split].counts) for split, _ in VIEWS)
    return images * store.row_bytes(depths)


def from_store(blocks: Blocks, depth: int, views: Sequence[SplitRows]) -> Embed:
    """Make a function that embeds images from what enters a block, in a random one of `views`."""
    embedder = QuickEmbedder(blocks, depth)
    first_patch, kept = (
        embedder.tokens - embedder.patches,
        math.ceil(KEPT_PATCHES * embedder.patches),
    )

    def embed(positions: NDArray[np.int32], random: np.random.Generator) -> Tensor:
        rows = []
        for position in positions:
            (row,) = views[int(random.integers(len(views)))].take(position[None])
            if embedder.patches:
                patches = first_patch + random.permutation(embedder.patches)[:kept]
                row = row[np.concatenate([np.arange(first_patch), patches])]
            rows.append(row)
        entering = torch.from_numpy(np.stack(rows)).float()
        if entering.ndim == 4:
            entering = entering.contiguous(memory_format=torch.channels_last)
        return embedder(entering)

    return embed


def from_pixels(blocks: Blocks, images: SplitRows, augmentation: Augmentation, bf16: bool) -> Embed:
    """Make a function that augments images and embeds them with the whole backbone."""
    device = blocks.probe.device

    def embed(positions: NDArray[np.int32], random: np.random.Generator) -> Tensor:
        affines = torch.from_numpy(augmentation.draw(len(positions), random)).float().to(device)
        inputs = augmentation.apply(torch.from_numpy(images.take(positions)).to(device), affines)
        with torch.autocast(device.type, torch.bfloat16) if bf16 else nullcontext():
            return blocks.backbone(inputs)[0].float()

    return embed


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

"""From some of the training images to their embeddings: through stored tokens, or from pixels."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ....models.pretrained.blocks import Blocks
from ....models.pretrained.shortcuts import QuickEmbedder
from ...data.augment import Augmentation
from ...data.pack import SplitRows

Embed = Callable[[NDArray[np.int32], np.random.Generator], Tensor]

# The share of a transformer's patches that a step sees. Leaving out the rest also augments it.
KEPT_PATCHES = 0.5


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

"""A second loss: telling all the training classes apart, from each image of an episode.

An episode sets an image against a few classes. This sets it against every one, at little cost.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...models.heads.base import descriptors

_INITIAL_SCALE, _INITIAL_SPREAD = 10.0, 0.1


class ClassLoss(nn.Module):
    """A cosine classifier of an image's mean standardised descriptor. No model keeps it."""

    def __init__(self, classes: int, channels: int) -> None:
        super().__init__()
        self.directions = nn.Parameter(torch.randn(classes, channels) * _INITIAL_SPREAD)
        self.scale = nn.Parameter(torch.tensor(_INITIAL_SCALE))

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        rows = descriptors(features)
        embeddings = F.normalize(F.layer_norm(rows, rows.shape[2:]).mean(1))
        return F.cross_entropy(self.scale * embeddings @ F.normalize(self.directions).T, classes)

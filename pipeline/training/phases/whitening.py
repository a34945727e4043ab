"""Fitting the whitening of a frozen encoder's features to the training classes."""

import numpy as np
import torch

from ....models.errors import InputError
from ....models.network import Network
from ..batches import BatchLoader
from .base import Phase


class WhiteningPhase(Phase):
    def __init__(self, network: Network, loader: BatchLoader, strength: float) -> None:
        if network.frozen_encoder is None:
            raise InputError(
                "whitening needs a frozen, pretrained encoder with no layers after it."
            )
        self._encoder, self._loader, self._strength = network.frozen_encoder, loader, strength

    def begin(self) -> None:
        loader = self._loader
        embeddings = np.concatenate([shard.mean((1, 2)) for shard in loader.rows.shards])
        self._encoder.fit_whitening(
            torch.from_numpy(embeddings), loader.class_sizes, self._strength
        )

"""A pretrained network as an encoder that any head can use."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError
from .backbones import Backbone, load_backbone
from .source import encoder_digest, find_encoder

GRID = 3
# Raise it with any change to `features`, so that cached ones are not mistaken for new ones.
FEATURES_VERSION = 1

_loaded: WeakValueDictionary[str, Backbone] = WeakValueDictionary()
_latest: list[Backbone] = []  # kept alive from one trial to the next


class Pretrained(BaseModel, frozen=True):
    """What a model's card says of its frozen encoder."""

    name: str
    digest: str  # of its files


class Frozen(nn.Module):
    """Its state is the whitening alone. The network's weights stay in their own files."""

    centre: Tensor | None
    matrix: Tensor | None

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.register_buffer("centre", None)
        self.register_buffer("matrix", None)

    @cached_property
    def folder(self) -> Path:
        return find_encoder(self.name)

    @cached_property
    def identity(self) -> Pretrained:
        return Pretrained(name=self.name, digest=encoder_digest(self.folder))

    @cached_property
    def backbone(self) -> Backbone:
        """As a cached property it is no submodule, so it is never trained or saved."""
        digest = self.identity.digest
        try:
            backbone = _loaded[digest] = _loaded.get(digest) or load_backbone(self.folder)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"The encoder {self.name} cannot be loaded: {_cause(error)}") from None
        _latest[:] = [backbone]
        return backbone

    def forward(self, images: Tensor) -> Tensor:
        return self.whiten(self.features(images))

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        """[n, channels, GRID, GRID]: the maps, pooled, and moved so that their mean is the
        network's own embedding. A transformer's class token knows far more than its patches do.
        """
        backbone = self.backbone.to(images.device)
        try:
            embeddings, maps = backbone(images)
        except (TypeError, ValueError, AttributeError, AssertionError) as error:
            raise InputError(
                f"The encoder {self.name} does not encode {images.shape[-1]} px images: "
                f"{_cause(error)} Give an image model, and pack at a --size that it takes."
            ) from None
        cells = F.adaptive_avg_pool2d(maps, GRID)
        return cells + (embeddings[:, :, None, None] - cells.mean((2, 3), keepdim=True))

    def whiten(self, features: Tensor) -> Tensor:
        if self.centre is None or self.matrix is None:
            return features
        return ((features.permute(0, 2, 3, 1) - self.centre) @ self.matrix).permute(0, 3, 1, 2)

    def fit_whitening(self, embeddings: Tensor, counts: list[int], strength: float) -> None:
        """Centre the features, and damp the directions in which images of one class differ.

        `embeddings` lie class after class. Their covariance within classes, at a mean variance of
        one, is mixed with the identity; the matrix is that mixture to the power of −1/2.
        """
        classes = embeddings.double().split(counts)
        deviations = torch.cat([examples - examples.mean(0) for examples in classes])
        variances, axes = torch.linalg.eigh(deviations.T @ deviations)
        mixed = 1 - strength + strength * variances / variances.mean()
        self.centre, self.matrix = embeddings.mean(0), (axes * mixed.rsqrt() @ axes.T).float()

    def _load_from_state_dict(self, state: Mapping[str, Any], prefix: str, *rest: Any) -> None:
        for name in ("centre", "matrix"):
            if prefix + name in state and getattr(self, name) is None:
                setattr(self, name, torch.empty_like(state[prefix + name]))
        super()._load_from_state_dict(state, prefix, *rest)


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."

"""A pretrained network as an encoder that any head can use."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError, Replaced, is_out_of_memory
from .backbones import SharedBackbone, shared_backbone
from .colours import read_colours
from .identity import PretrainedIdentity
from .source import encoder_digest, fetch_processor, find_encoder, first_line, holds_encoder

GRID = 3
# Raise it with any change to `features`, so that cached ones are not mistaken for new ones.
FEATURES_VERSION = 1
_WHITENING = ("centre", "matrix")
_TUNED = "tuned."  # starts the names of the fine-tuned weights in its state
_OF_TUNED_WEIGHTS = ("backbone", "features_digest")


class PretrainedEncoder(nn.Module):
    """The process's shared backbone or, once it is fine-tuned, a copy with some other weights.

    Its state is those weights and the whitening. Training on episodes changes neither.
    """

    centre: Tensor
    matrix: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.tuned: dict[str, Tensor] = {}  # by their names in the backbone, on the CPU
        self._pinned: PretrainedIdentity | None = None
        # Empty until the whitening is fitted or loaded.
        for buffer in _WHITENING:
            self.register_buffer(buffer, torch.empty(0), persistent=False)

    @cached_property
    def folder(self) -> Path:
        return find_encoder(self.name)

    def pin(self, identity: PretrainedIdentity) -> None:
        """Hold the encoder to the files and colours that a model or a sweep has recorded."""
        self._pinned = identity
        for cached in ("identity", "shared_backbone", *_OF_TUNED_WEIGHTS):
            vars(self).pop(cached, None)

    @cached_property
    def identity(self) -> PretrainedIdentity:
        if self._pinned is None:
            with self._loading():
                fetch_processor(self.name, self.folder)
                digest, colours = encoder_digest(self.folder), read_colours(self.folder)
            return PretrainedIdentity(name=self.name, digest=digest, colours=colours)
        if not holds_encoder(self.folder, self._pinned):
            raise Replaced(
                f"The model or sweep was made with other files of {self.name} than those in "
                f"{self.folder}. Put them back, or `fewsweep export` the model where they are."
            )
        return self._pinned

    @cached_property
    def shared_backbone(self) -> SharedBackbone:
        with self._loading():
            return shared_backbone(self.folder, self.identity)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            cause = first_line(error)
            raise InputError(f"The encoder {self.name} cannot be loaded: {cause}") from None

    def set_tuned(self, weights: Mapping[str, Tensor]) -> None:
        """Use these fine-tuned weights in place of the backbone's own."""
        self.tuned = {name: each.detach().to("cpu", copy=True) for name, each in weights.items()}
        for cached in _OF_TUNED_WEIGHTS:
            vars(self).pop(cached, None)

    @cached_property
    def backbone(self) -> SharedBackbone:
        if not self.tuned:
            return self.shared_backbone
        own = self.shared_backbone.private_copy()
        if unknown := own.load_state_dict(self.tuned, strict=False).unexpected_keys:
            raise InputError(
                f"The model's fine-tuned weight {unknown[0]} is not in {self.name} as this "
                f"{own.library_name} builds it. Install the version that it was made with."
            )
        return SharedBackbone(own)

    @cached_property
    def features_digest(self) -> str:
        """A checksum of all that its features depend on."""
        base = self.identity.features_digest
        tuned = safetensors.torch.save({k: v.contiguous() for k, v in self.tuned.items()})
        return hashlib.sha256(base.encode() + tuned).hexdigest() if self.tuned else base

    def forward(self, images: Tensor) -> Tensor:
        return self.whiten(self.features(images))

    def features(self, images: Tensor) -> Tensor:
        backbone = self.backbone
        try:
            return pooled_features(*backbone(images))
        except Exception as error:  # each family refuses a size in a way of its own
            # A network is first tried on the CPU, so a failure on a GPU is not about the size.
            if not images.is_cpu or is_out_of_memory(error):
                raise
            raise InputError(
                f"The encoder {self.name} does not encode {images.shape[-1]} px images: "
                f"{first_line(error)} Give an image model, and pack at a --size that it takes."
            ) from None

    def whiten(self, features: Tensor) -> Tensor:
        if not self.matrix.numel():
            return features
        return ((features.permute(0, 2, 3, 1) - self.centre) @ self.matrix).permute(0, 3, 1, 2)

    def fit_whitening(self, embeddings: Tensor, counts: Sequence[int], strength: float) -> float:
        """Centre the features, and damp the directions in which images of one class differ.

        `embeddings` lie class after class. Their covariance within classes, at a mean variance of
        one, is mixed with the identity; the matrix is that mixture to the power of −1/2.
        Returns the weight that their scatter within classes has in the mixture.
        """
        variances, axes = torch.linalg.eigh(scatter_within(embeddings.split(list(counts))))
        mixed = 1 - strength + strength * variances / variances.mean()
        self._store("centre", embeddings.mean(0))
        self._store("matrix", (axes * mixed.rsqrt() @ axes.T).float())
        return strength / variances.mean().item()

    def _store(self, buffer: str, value: Tensor) -> None:
        """Set a buffer on the encoder's device, and make it a part of the encoder's state."""
        self.register_buffer(buffer, value.to(self.get_buffer(buffer).device, copy=True))

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        state |= {prefix + _TUNED + name: weight for name, weight in self.tuned.items()}

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for buffer in _WHITENING:
            if prefix + buffer in state:
                self._store(buffer, state[prefix + buffer])
        tuned = [key for key in state if key.startswith(prefix + _TUNED)]
        self.set_tuned({key.removeprefix(prefix + _TUNED): state.pop(key) for key in tuned})
        super()._load_from_state_dict(state, prefix, *rest)


def scatter_within(classes: Sequence[Tensor]) -> Tensor:
    """Sum the outer products of each embedding's difference from its class's mean."""
    deviations = torch.cat([each.double() - each.double().mean(0) for each in classes])
    return deviations.T @ deviations


def pooled_features(embeddings: Tensor, maps: Tensor) -> Tensor:
    """Pool the maps to [n, channels, GRID, GRID], and shift them so their mean is the embedding.

    The shift matters because a transformer's class token tells classes apart far better than its
    patches do.
    """
    cells = F.adaptive_avg_pool2d(maps, GRID)
    return cells + (embeddings[:, :, None, None] - cells.mean((2, 3), keepdim=True))

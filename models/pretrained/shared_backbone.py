"""One read-only copy of each backbone, for all the trials and models in a process."""

import copy
from pathlib import Path
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from .backbones import Backbone, load_backbone
from .identity import PretrainedIdentity


class SharedBackbone:
    """A backbone that nothing can train, move or change: it is no module, and gives out copies."""

    def __init__(self, backbone: Backbone) -> None:
        self._original = backbone
        self._on_device = {torch.device("cpu"): self._original}
        self.library_name = self._original.library_name
        self.parameter_count = sum(weight.numel() for weight in self._original.parameters())

    @torch.no_grad()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if images.device not in self._on_device:
            self._on_device[images.device] = self.private_copy().to(images.device)
        return self._on_device[images.device](images)

    def private_copy(self) -> Backbone:
        return copy.deepcopy(self._original)


_by_digest: WeakValueDictionary[str, SharedBackbone] = WeakValueDictionary()
_latest: list[SharedBackbone] = []  # stays loaded from one trial to the next


def shared_backbone(folder: Path, identity: PretrainedIdentity) -> SharedBackbone:
    digest = identity.features_digest
    backbone = _by_digest[digest] = _by_digest.get(digest) or SharedBackbone(
        load_backbone(folder, identity)
    )
    _latest[:] = [backbone]
    return backbone


def release_backbones() -> None:
    """Let the memory of each backbone go as soon as no encoder uses it."""
    _latest.clear()

"""timm's and transformers' networks behind one interface, with one copy of each in a process."""

import copy
import inspect
import math
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .colours import unrecorded_colours
from .identity import Colours, PretrainedIdentity
from .names import PRETRAINED_SIZE
from .source import is_timm, library


class Backbone(nn.Module):
    """A network from images in [−1, 1] to embeddings [n, channels] and maps [n, channels, h, w].

    `dropped` is how many patches a hook leaves out on the way. The maps then mean nothing.
    """

    library_name: str
    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, colours: Colours) -> None:
        super().__init__()
        self.network: Any = network
        self._is_bgr = colours.is_bgr
        self.register_buffer("mean", torch.tensor(colours.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(colours.std).view(-1, 1, 1))

    def normalised(self, images: Tensor) -> Tensor:
        ordered = images.flip(1) if self._is_bgr else images
        return ((ordered + 1) / 2 - self.mean) / self.std


class _Timm(Backbone):
    library_name = "timm"

    def __init__(self, folder: Path, colours: Colours, keeps_faults: bool) -> None:
        create = partial(library("timm").create_model, f"local-dir:{folder}", pretrained=True)
        network = create()
        self._native_side = network.pretrained_cfg["input_size"][-1]
        # Such a transformer can resample its position codes for other sizes than its own.
        if hasattr(network, "dynamic_img_size") and not keeps_faults:
            network = create(dynamic_img_size=True)
        super().__init__(network, colours)

    def _side(self, given: int) -> int:
        """Choose the size to encode at. Small images are enlarged, to have enough patches."""
        if not self.network.pretrained_cfg.get("fixed_input_size"):
            return given
        if not getattr(self.network, "dynamic_img_size", False):
            return self._native_side
        patch = self.network.patch_embed.patch_size[-1]
        return min(self._native_side, math.ceil(max(given, PRETRAINED_SIZE) / patch) * patch)

    def forward(self, images: Tensor, dropped: int = 0) -> tuple[Tensor, Tensor]:
        network, side = self.network, self._side(images.shape[-1])
        if images.shape[-1] != side:
            images = F.interpolate(images, side, mode="bicubic", antialias=True)
        maps = features = network.forward_features(self.normalised(images))
        if features.ndim == 3:
            maps = _patch_maps(
                features, features.shape[1] - getattr(network, "num_prefix_tokens", 0)
            )
        elif getattr(network, "output_fmt", "NCHW") == "NHWC":
            maps = features.permute(0, 3, 1, 2)
        return _embedding(network.forward_head(features, pre_logits=True), maps), maps


class _Transformers(Backbone):
    library_name = "transformers"

    def __init__(self, folder: Path, colours: Colours, keeps_faults: bool) -> None:
        network, loading = library("transformers").AutoModel.from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        # transformers would leave them random. A classifier's checkpoint has no pooler.
        if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
            raise ValueError(f"its weights lack {missing[0]}")
        self._is_pooled = not loading["missing_keys"]
        network = getattr(network, "vision_model", network)
        super().__init__(network, colours)
        # Left alone, a masked autoencoder hides most patches at random, and shuffles the rest.
        self._is_unmasked = network.config.model_type == "vit_mae" and not keeps_faults
        if self._is_unmasked:
            network.config.mask_ratio = 0.0
        # Without it, some take images of one size only.
        wanted = {"interpolate_pos_encoding"} & inspect.signature(network.forward).parameters.keys()
        self._options = dict.fromkeys(wanted, True)

    def forward(self, images: Tensor, dropped: int = 0) -> tuple[Tensor, Tensor]:
        options: dict[str, Any] = dict(self._options)
        if self._is_unmasked:
            count = (images.shape[-1] // self.network.config.patch_size) ** 2
            options["noise"] = torch.arange(count, device=images.device).expand(images.shape[0], -1)
        output = self.network(pixel_values=self.normalised(images), **options)
        maps = tokens = output.last_hidden_state
        embedding = output.get("pooler_output") if self._is_pooled else None
        if tokens.ndim == 3:
            patch = getattr(self.network.config, "patch_size", 1)
            patches = min((images.shape[-1] // patch) ** 2 - dropped, tokens.shape[1])
            maps = _patch_maps(tokens, patches)
            if embedding is None and patches < tokens.shape[1]:
                embedding = tokens[:, 0]
        return _embedding(embedding, maps), maps


def _patch_maps(tokens: Tensor, patches: int) -> Tensor:
    """Arrange the patches as maps. They come last, after any class and register tokens."""
    side = math.isqrt(patches)
    return tokens[:, -(side**2) :].mT.unflatten(2, (side, side))


def _embedding(own: Tensor | None, maps: Tensor) -> Tensor:
    """Return the network's own embedding if it is as wide as the maps, and else the maps' mean."""
    fits = own is not None and own[0].numel() == maps.shape[1]
    return own.flatten(1) if own is not None and fits else maps.mean((2, 3))


def load_backbone(folder: Path, identity: PretrainedIdentity) -> Backbone:
    kind = _Timm if is_timm(folder) else _Transformers
    colours = identity.colours or unrecorded_colours(folder, identity)
    # A model that recorded no colours also trained without two corrections that came with them.
    keeps_faults = identity.colours is None
    # Loading draws random numbers, and a head's first weights must not depend on it.
    with torch.random.fork_rng(devices=[]):
        return kind(folder, colours, keeps_faults).eval().requires_grad_(False)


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

    def leave_gpus(self) -> None:
        """Free its copies on GPUs. One is made again if it is needed."""
        self._on_device = {torch.device("cpu"): self._original}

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

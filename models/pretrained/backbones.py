"""timm's and transformers' networks behind one interface."""

import inspect
import json
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .names import CONFIG
from .source import PROCESSOR, library

_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


class Backbone(nn.Module):
    """Images in [−1, 1] to their embeddings [n, channels] and maps [n, channels, h, w]."""

    library_name: str
    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Any, std: Any) -> None:
        super().__init__()
        self.network: Any = network
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def normalised(self, images: Tensor) -> Tensor:
        return ((images + 1) / 2 - self.mean) / self.std


class _Timm(Backbone):
    library_name = "timm"

    def __init__(self, folder: Path) -> None:
        network = library("timm").create_model(f"local-dir:{folder}", pretrained=True)
        super().__init__(network, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        network, config = self.network, self.network.pretrained_cfg
        side = config["input_size"][-1]
        if config.get("fixed_input_size") and images.shape[-1] != side:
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

    def __init__(self, folder: Path) -> None:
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
        given = (
            json.loads((folder / PROCESSOR).read_bytes()) if (folder / PROCESSOR).exists() else {}
        )
        colours = _IMAGENET | given
        network = getattr(network, "vision_model", network)
        super().__init__(network, colours["image_mean"], colours["image_std"])
        # Without it, some take images of one size only.
        wanted = {"interpolate_pos_encoding"} & inspect.signature(network.forward).parameters.keys()
        self._options = dict.fromkeys(wanted, True)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        output = self.network(pixel_values=self.normalised(images), **self._options)
        maps = tokens = output.last_hidden_state
        embedding = output.get("pooler_output") if self._is_pooled else None
        if tokens.ndim == 3:
            patch = getattr(self.network.config, "patch_size", 1)
            patches = min((images.shape[-1] // patch) ** 2, tokens.shape[1])
            maps = _patch_maps(tokens, patches)
            if embedding is None and patches < tokens.shape[1]:
                embedding = tokens[:, 0]
        return _embedding(embedding, maps), maps


def _patch_maps(tokens: Tensor, patches: int) -> Tensor:
    """The patches come last, after any class and register tokens."""
    side = math.isqrt(patches)
    return tokens[:, -(side**2) :].mT.unflatten(2, (side, side))


def _embedding(own: Tensor | None, maps: Tensor) -> Tensor:
    """The network's own, unless it has none that is as wide as its maps."""
    fits = own is not None and own[0].numel() == maps.shape[1]
    return own.flatten(1) if own is not None and fits else maps.mean((2, 3))


def load_backbone(folder: Path) -> Backbone:
    """The files say which library they are for."""
    kind = _Transformers if "model_type" in json.loads((folder / CONFIG).read_bytes()) else _Timm
    # Loading draws random numbers, and a head's first weights must not depend on it.
    with torch.random.fork_rng(devices=[]):
        return kind(folder).eval().requires_grad_(False)

"""The colours that a pretrained network was trained on, as its own library prepares them."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import InputError
from .identity import Colours, PretrainedIdentity
from .names import CONFIG
from .source import (
    IMAGE_PROCESSOR,
    encoder_digest,
    has_processor,
    is_timm,
    library,
    processor_digest,
    read_config,
)

_IMAGENET: dict[str, Any] = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
# Black and white give the scale, red the order of the channels, and the others check the result.
_PROBES = np.array([(0, 0, 0), (255, 255, 255), (255, 0, 0), (40, 200, 120), (128, 128, 128)])
_PROBE_SIDE = 256


def read_colours(folder: Path) -> Colours:
    """Read the colours that an encoder's files state. If they state none, it is refused."""
    if is_timm(folder):
        if (given := _timm_colours(folder)).keys() == _IMAGENET.keys():
            return Colours(**given)
        place = '"pretrained_cfg" in ' if "pretrained_cfg" in read_config(folder) else ""
        remedy = f"Add these keys to {place}{folder / CONFIG}"
        example = json.dumps(_IMAGENET).strip("{}")
    elif has_processor(folder):
        return _processor_colours(folder, processor_digest(folder))
    else:
        remedy = f"Save its image processor there, or write this as {folder / IMAGE_PROCESSOR}"
        stated = {f"image_{key}": value for key, value in _IMAGENET.items()}
        example = json.dumps({"image_processor_type": "ViTImageProcessor"} | stated)
    raise InputError(
        f"The encoder in {folder} does not say how it normalises colours, and a wrong guess would "
        f"lower its accuracy. {remedy}, with the mean and standard deviation that it was trained "
        f"with, for RGB from 0 to 1. The numbers here are ImageNet's:\n{example}"
    )


def unrecorded_colours(folder: Path, identity: PretrainedIdentity) -> Colours:
    """Find the colours that a model trained with, if it did not record them.

    Only a mean and a deviation were read then, from one file, with ImageNet's as the default.
    """
    if is_timm(folder):
        return Colours(**_IMAGENET | _timm_colours(folder))
    had_processor = identity.digest != encoder_digest(folder)
    given = json.loads((folder / IMAGE_PROCESSOR).read_bytes()) if had_processor else {}
    mean, std = (given.get(f"image_{key}", value) for key, value in _IMAGENET.items())
    return Colours(mean=np.ravel(mean).tolist(), std=np.ravel(std).tolist())


def _timm_colours(folder: Path) -> dict[str, Any]:
    config = read_config(folder)
    given = config.get("pretrained_cfg", config)
    return {key: given[key] for key in _IMAGENET if given.get(key)}


@cache
def _processor_colours(folder: Path, digest: str) -> Colours:
    """Measure a processor on plain images, since each family's has steps and flags of its own."""
    processor = library("transformers").AutoImageProcessor.from_pretrained(
        folder, trust_remote_code=False
    )
    images = [Image.new("RGB", (_PROBE_SIDE,) * 2, tuple(colour)) for colour in _PROBES.tolist()]
    pixels = processor(images=images, return_tensors="pt")["pixel_values"]
    if pixels.ndim == 4 and pixels.shape[1] == 3:
        found = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2].double().numpy()
        black, white, red = found[:3]
        std = 1 / (white - black)
        mean, is_bgr = -black * std, bool(red[0] == black[0])
        shown = found * std + mean
        if np.allclose(shown[:, ::-1] if is_bgr else shown, _PROBES / 255, atol=1e-3):
            return Colours(mean=_rounded(mean), std=_rounded(std), is_bgr=is_bgr)
    raise ValueError(f"its {type(processor).__name__} does more than scale each colour")


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    """Round to the digits that float32 kept, so that a card shows the published numbers."""
    return tuple(float(f"{value:.6g}") + 0.0 for value in values)

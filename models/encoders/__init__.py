"""Encoders, by name. Each maps images [n, 3, size, size] to features [n, channels, h, w]."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator
from torch import nn

from ..pretrained.names import CONFIG, is_pretrained, pretrained_name
from .alexnet import alexnet
from .conv import conv4, conv4_fine, conv64, conv64f
from .frae import FRaE
from .resnet import resnet12

ENCODERS: dict[str, Callable[[], nn.Module]] = {
    "conv4": conv4,
    "conv4_fine": conv4_fine,
    "conv64": conv64,
    "conv64f": conv64f,
    "frae": FRaE,
    "resnet12": resnet12,
    "alexnet": alexnet,
}


def build_encoder(name: str) -> nn.Module:
    if not is_pretrained(name):
        return ENCODERS[name]()
    from ..pretrained.encoder import PretrainedEncoder  # late, so that other exports can lack it

    return PretrainedEncoder(name)


def _known(name: str) -> str:
    if (word := name.lower().replace("-", "_")) in ENCODERS:
        return word
    if pretrained := pretrained_name(name):
        return pretrained
    raise ValueError(
        f"it must be one of {', '.join(ENCODERS)}, or a pretrained one: timm:NAME, hf:NAME, or a "
        f"folder with a {CONFIG}"
    )


EncoderName = Annotated[str, AfterValidator(_known)]

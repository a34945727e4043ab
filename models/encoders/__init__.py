"""Encoders, by name. Each maps images [n, 3, size, size] to features [n, channels, h, w]."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator
from torch import nn

from .alexnet import alexnet
from .conv import conv4, conv64, conv64f
from .frae import FRaE
from .resnet import resnet12

ENCODERS: dict[str, Callable[[], nn.Module]] = {
    "conv4": conv4,
    "conv64": conv64,
    "conv64f": conv64f,
    "frae": FRaE,
    "resnet12": resnet12,
    "alexnet": alexnet,
}


def _known(name: str) -> str:
    if name.lower() not in ENCODERS:
        raise ValueError(f"it must be one of {', '.join(ENCODERS)}")
    return name.lower()


EncoderName = Annotated[str, AfterValidator(_known)]

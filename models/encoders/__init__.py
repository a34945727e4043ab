"""Encoders, by name. Each maps images [n, 3, size, size] to features [n, channels, h, w]."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator
from torch import nn

from .conv import conv64, conv64f
from .frae import FRaE

ENCODERS: dict[str, Callable[[], nn.Module]] = {
    "conv64": conv64,
    "conv64f": conv64f,
    "frae": FRaE,
}


def _known(name: str) -> str:
    if name.lower() not in ENCODERS:
        raise ValueError(f"it must be one of {', '.join(ENCODERS)}")
    return name.lower()


EncoderName = Annotated[str, AfterValidator(_known)]

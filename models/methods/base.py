"""What a method is: typed settings that can build an encoder and a head."""

from typing import ClassVar

from torch import nn

from ..encoders import ENCODERS, EncoderName
from ..heads.base import FeatureShape, Head
from ..settings import Settings


class Method(Settings):
    """Its fields are the method's settings, and the first line of its docstring describes it."""

    name: ClassVar[str]

    encoder: EncoderName = "conv64f"

    def build_encoder(self) -> nn.Module:
        return ENCODERS[self.encoder]()

    def build_head(self, shape: FeatureShape) -> Head:
        raise NotImplementedError

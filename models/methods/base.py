"""What a method is: typed settings that can build an encoder and a head."""

from collections.abc import Mapping
from typing import ClassVar

from torch import nn

from ..encoders import EncoderName, build_encoder
from ..heads.base import FeatureShape, Head
from ..method_code import MethodCode
from ..settings import Settings, Value


class Method(Settings):
    """Its fields are the method's settings, and the first line of its docstring describes it."""

    name: ClassVar[str]
    method_code: ClassVar[MethodCode | None] = None  # if it came from a user's file

    encoder: EncoderName = "conv64f"

    def build_encoder(self) -> nn.Module:
        # A user's method may declare `encoder` again, as plain text that nothing has checked.
        return build_encoder(str(Method.coerce("encoder", self.encoder)))

    def build_head(self, shape: FeatureShape) -> Head:
        raise NotImplementedError

    @classmethod
    def defaults_for(cls, way: int) -> Mapping[str, Value]:
        """Defaults that follow from the way of the episodes."""
        return {}

    def require_way(self, way: int) -> None:
        """Raise InputError if the network could not score this many classes."""

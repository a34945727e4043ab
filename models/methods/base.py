"""What a method is: typed settings that can build an encoder and a head."""

from collections.abc import Mapping
from typing import ClassVar

from torch import nn

from ..encoders import EncoderName, build_encoder
from ..heads.base import FeatureShape, Head
from ..method_code import MethodCode
from ..settings import Settings, Value


class Method(Settings):
    """A method. Its fields are its settings, and the first line of its docstring describes it.

    If a query's score depends on the other queries, declare `transductive: bool = True`.
    """

    name: ClassVar[str]
    method_code: ClassVar[MethodCode | None] = None  # if it came from a user's file

    encoder: EncoderName = "conv64f"

    def build_encoder(self) -> nn.Module:
        """Build the module that turns images [n, 3, size, size] into maps [n, channels, h, w]."""
        # A user's method may declare `encoder` again, as plain text that nothing has checked.
        return build_encoder(str(Method.coerce("encoder", self.encoder)))

    def build_head(self, shape: FeatureShape) -> Head:
        """Build the head, for an encoder that gives maps of this shape."""
        raise NotImplementedError

    @classmethod
    def defaults_for(cls, way: int) -> Mapping[str, Value]:
        """Return the defaults that follow from the way of the episodes."""
        return {}

    def require_way(self, way: int) -> None:
        """Raise InputError if the network could not score this many classes."""

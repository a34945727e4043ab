"""Non-linear data projection network, reconstructed from its paper's prose."""

from torch import nn

from ..encoders import EncoderName
from ..encoders.frae import FRaE
from ..heads.base import FeatureShape, Head
from ..heads.projected import ProjectedHead, ProjectedSettings
from .base import Method


class NDPNet(ProjectedSettings, Method):
    """Nearest neighbours among projected local descriptors (a reconstruction)."""

    name = "ndpnet"

    encoder: EncoderName = "frae"
    frae_norm: bool = True

    def build_encoder(self) -> nn.Module:
        return FRaE(self.frae_norm) if self.encoder == "frae" else super().build_encoder()

    def build_head(self, shape: FeatureShape) -> Head:
        return ProjectedHead(shape, self)

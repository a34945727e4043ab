"""Non-linear data projection network, reconstructed from its paper's prose."""

from torch import nn

from ..encoders import EncoderName, FRaE, Merge
from ..heads.base import FeatureShape, Head
from ..heads.projected import ProjectedHead, ProjectedSettings
from .base import Method


class NDPNet(ProjectedSettings, Method):
    """Nearest neighbours among projected local descriptors (a reconstruction)."""

    name = "ndpnet"

    encoder: EncoderName = "frae"
    frae_norm: bool = True  # whether batch norm and LeakyReLU follow FRaE's last convolution
    # FRaE's two merges are sums. `concat` joins the second by channel, and `concat_all` both.
    frae_merge: Merge = "sum"

    def build_encoder(self) -> nn.Module:
        if self.encoder == "frae":
            return FRaE(self.frae_norm, self.frae_merge)
        return super().build_encoder()

    def build_head(self, shape: FeatureShape) -> Head:
        return ProjectedHead(shape, self)

"""Low-rank pairwise alignment bilinear network (Huang et al.)."""

from ..encoders import EncoderName
from ..heads.base import FeatureShape, Head
from ..heads.bilinear import BilinearHead, BilinearSettings
from .base import Method


class LRPABN(BilinearSettings, Method):
    """Low-rank bilinear pooling of aligned query and class maps, scored by a small network."""

    name = "lrpabn"

    encoder: EncoderName = "conv64"

    def build_head(self, shape: FeatureShape) -> Head:
        return BilinearHead(shape, self)

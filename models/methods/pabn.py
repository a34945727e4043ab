"""Pairwise alignment bilinear network (Huang et al.), the forerunner of LRPABN."""

from ..heads.bilinear import Transform
from ..heads.pooling import Pooling
from .lrpabn import LRPABN


class PABN(LRPABN):
    """The outer product of query and class maps, scored by a small network."""

    name = "pabn"

    pooling: Pooling = "outer"
    transform: Transform = "none"

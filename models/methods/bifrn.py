"""Bi-directional feature reconstruction network (Wu et al., 2023)."""

import torch
from torch import Tensor, nn

from ..encoders import CHANNELS, EncoderName
from ..heads.base import FeatureShape, Head, Support, descriptors
from .base import Method


class BiFRN(Method):
    """The errors in rebuilding the query from a class, and the class from the query."""

    name = "bifrn"

    encoder: EncoderName = "conv4"

    def build_head(self, shape: FeatureShape) -> Head:
        return MutualHead(shape)


class MutualHead(Head):
    """A prepared image is [positions, 3, channels]: attention's queries, keys and values."""

    position_code: Tensor

    def __init__(self, shape: FeatureShape) -> None:
        super().__init__()
        channels = shape.channels
        self.register_buffer("position_code", _sinusoids(shape), persistent=False)
        self.refine = nn.Sequential(
            nn.TransformerEncoderLayer(
                channels, 1, channels, 0.0, "gelu", batch_first=True, norm_first=True
            ),
            nn.LayerNorm(channels),
        )
        self.roles = nn.Linear(channels, 3 * channels, bias=False)
        self.mix = nn.Parameter(torch.full([2], 0.5))
        # A wider encoder's errors are shrunk to the size of Conv-4's.
        self.shrink = CHANNELS / channels
        self.scale = nn.Parameter(torch.ones(()))

    def prepare_support(self, support: Support) -> Support:
        return Support(self.prepare_queries(support.features), support.counts)

    def prepare_queries(self, features: Tensor) -> Tensor:
        refined = self.refine(descriptors(features) + self.position_code)
        return self.roles(refined).unflatten(2, (3, -1))

    def compare(self, support: Support, queries: Tensor) -> Tensor:
        classes = [shots.flatten(0, 1) for shots in support.by_class()]

        def score(chunk: Tensor) -> Tensor:
            errors = [
                self.mix[0] * _error(chunk, rows) + self.mix[1] * _error(rows, chunk)
                for rows in classes
            ]
            return -self.scale * self.shrink * torch.stack(errors, 1)

        _, positions, _, channels = queries.shape
        return self.in_chunks(score, queries, max(map(len, classes)) * max(positions, channels))


def _error(target: Tensor, source: Tensor) -> Tensor:
    """Rebuild `target` from `source`, and return the mean squared error of a row: [queries]."""
    asking, _, wanted = target.unbind(-2)
    _, keys, values = source.unbind(-2)
    attention = (asking @ keys.mT / keys.shape[-1] ** 0.5).softmax(-1)
    return (attention @ values - wanted).square().sum(-1).mean(-1)


def _sinusoids(shape: FeatureShape) -> Tensor:
    """Make position codes [positions, channels], with sines in even channels and cosines in odd."""
    channel = torch.arange(shape.channels)
    angles = torch.arange(shape.positions)[:, None] / 10_000 ** (channel // 2 * 2 / shape.channels)
    return torch.where(channel % 2 == 0, angles.sin(), angles.cos())

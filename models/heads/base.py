"""The interface of a head: take the support set, then score any queries."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class FeatureShape(NamedTuple):
    """What an encoder gives for one image."""

    channels: int
    height: int
    width: int

    @property
    def positions(self) -> int:
        return self.height * self.width


class Support(NamedTuple):
    """A support set: one row of `features` for each example, class after class."""

    features: Tensor
    counts: tuple[int, ...]

    @property
    def way(self) -> int:
        return len(self.counts)

    def by_class(self) -> tuple[Tensor, ...]:
        return self.features.split(list(self.counts))

    def means(self) -> Tensor:
        """[way, ...]: each class's mean example."""
        return torch.stack([examples.mean(0) for examples in self.by_class()])

    def sums(self) -> Tensor:
        """[way, ...]: each class's examples, added up."""
        return torch.stack([examples.sum(0) for examples in self.by_class()])


# From the support set, query features and query labels to a scalar loss.
Objective = Callable[[Support, Tensor, Tensor], Tensor]


class Head(nn.Module):
    """Scores queries against classes. Only `compare` has to be written.

    Way and shot come from the arguments. Work moved into the two `prepare` methods is done once
    for a support set, and once for an image however many episodes it is scored in.
    """

    def prepare_support(self, support: Support) -> Support:
        return support

    def prepare_queries(self, features: Tensor) -> Tensor:
        """Features [queries, channels, h, w] to anything with one row for each query."""
        return features

    def compare(self, support: Support, queries: Tensor) -> Tensor:
        """Logits [queries, way], from the prepared support set and queries."""
        raise NotImplementedError

    def forward(self, support: Support, queries: Tensor) -> Tensor:
        return self.compare(self.prepare_support(support), self.prepare_queries(queries))

    def loss(self, support: Support, queries: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self(support, queries), labels)

    def objectives(self) -> list[Objective]:
        """The losses of an episode, each of which makes an update. The main one is last."""
        return [self.loss]

    def curves(self) -> dict[str, float]:
        """Learned values that are worth logging at each evaluation."""
        return {}


def descriptors(features: Tensor) -> Tensor:
    """[n, channels, h, w] as [n, positions, channels]: free for channels-last features."""
    return features.flatten(2).transpose(1, 2)


def squared_error(logits: Tensor, labels: Tensor) -> Tensor:
    """Relation scores regressed on 0 and 1 (LRPABN's Equation 11, as a mean)."""
    targets = torch.zeros_like(logits).scatter_(1, labels[:, None], 1.0)
    return F.mse_loss(logits.sigmoid(), targets)

"""The interface of a head: take the support set, then score any queries."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Reduction = Literal["mean", "sum"]

# The most elements in a head's largest tensor while it scores: few enough to stay in a CPU's
# cache, and many enough to keep a GPU busy.
_CPU_CHUNK = 1 << 20
_GPU_CHUNK = 1 << 26
# Keeps the square root's gradient finite at zero.
_EPSILON = 1e-8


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

    features: Tensor  # [examples, channels, h, w]
    counts: tuple[int, ...]  # each class's number of examples

    @property
    def way(self) -> int:
        return len(self.counts)

    def by_class(self) -> tuple[Tensor, ...]:
        """Split the features into one tensor for each class."""
        return self.features.split(list(self.counts))

    def means(self) -> Tensor:
        """Average each class's examples: [way, ...]."""
        return torch.stack([examples.mean(0) for examples in self.by_class()])

    def merged(self, how: Reduction) -> Tensor:
        """Average or add up each class's examples: [way, ...]."""
        if how == "mean":
            return self.means()
        return torch.stack([examples.sum(0) for examples in self.by_class()])


class TrainingBatch(NamedTuple):
    """All the images of a training episode, with the support set first."""

    images: Tensor  # [n, 3, size, size], in [−1, 1] and augmented
    features: Tensor  # [n, channels, h, w], which the episode's main loss uses too
    classes: Tensor  # [n]: each image's class, as its place among all the training classes
    progress: Tensor  # a tensor of one number, which rises from 0 to 1 over the episodes
    encode: Callable[[Tensor], Tensor]  # the encoder, for other images of this size


# From the support set, query features and query labels to a scalar loss.
Objective = Callable[[Support, Tensor, Tensor], Tensor]


class Head(nn.Module):
    """A module that scores queries against classes. Only `compare` has to be written.

    Way and shot come from the arguments. Work moved into the two `prepare` methods is done once
    for a support set, and once for an image however many episodes it is scored in.
    """

    def prepare_support(self, support: Support) -> Any:
        """Compute whatever `compare` needs of the support set."""
        return support

    def prepare_queries(self, features: Tensor) -> Tensor:
        """Turn features [queries, channels, h, w] into a tensor with one row for each query."""
        return features

    def compare(self, support: Any, queries: Tensor) -> Tensor:
        """Compute logits [queries, way] from the prepared support set and queries."""
        raise NotImplementedError

    def forward(self, support: Support, queries: Tensor) -> Tensor:
        return self.compare(self.prepare_support(support), self.prepare_queries(queries))

    def loss(self, support: Support, queries: Tensor, labels: Tensor) -> Tensor:
        """Compute an episode's main loss, from its queries' features and labels."""
        return F.cross_entropy(self(support, queries), labels)

    def loss_on_batch(self, batch: TrainingBatch) -> Tensor:
        """Compute a loss on an episode's images, which is added to the main one."""
        return batch.features.new_zeros(())

    def objectives(self) -> list[Objective]:
        """List an episode's losses, each of which makes an update. The main one is last."""
        return [self.loss]

    def curves(self) -> dict[str, float]:
        """Return learned values to log at each evaluation."""
        return {}

    def in_chunks(self, score: Callable[[Tensor], Tensor], queries: Tensor, cost: int) -> Tensor:
        """Score a few queries at a time, if each takes `cost` numbers of memory.

        Training takes them all at once, as batch norm needs. So does a trace, which must hold for
        any number of queries.
        """
        if self.training or torch.compiler.is_exporting():
            return score(queries)
        budget = _CPU_CHUNK if queries.is_cpu else _GPU_CHUNK
        return torch.cat([score(chunk) for chunk in queries.split(max(1, budget // cost))])


def descriptors(features: Tensor) -> Tensor:
    """Reshape [n, channels, h, w] to [n, positions, channels], which is free if channels-last."""
    return features.flatten(2).transpose(1, 2)


def unit_descriptors(features: Tensor) -> Tensor:
    """Return the descriptors scaled to length one, so that their inner products are cosines."""
    return F.normalize(descriptors(features), dim=2)


def root_normalised(pooled: Tensor) -> Tensor:
    """Take a signed square root, and then scale the last axis to length one."""
    return F.normalize(pooled.sign() * (pooled.abs() + _EPSILON).sqrt(), dim=-1)


def squared_error(logits: Tensor, labels: Tensor) -> Tensor:
    """Regress relation scores on 0 and 1. This is LRPABN's Equation 11, as a mean."""
    targets = torch.zeros_like(logits).scatter_(1, labels[:, None], 1.0)
    return F.mse_loss(logits.sigmoid(), targets)

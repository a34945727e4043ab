"""Few-shot learning with a graph neural network (Garcia and Bruna, 2018)."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ..encoders import EncoderName
from ..errors import InputError
from ..heads.base import FeatureShape, Head, Support
from ..settings import Value
from .base import Method

_EMBEDDING = 128
_GROWTH = 48
_LABEL_GAIN = 5.0
_EDGE_WIDTHS = (192, 192, 96, 96)


class GNN(Method):
    """Labels passed along the learned edges of a graph of the support set and the query."""

    name = "gnn"

    encoder: EncoderName = "conv4"
    graph_way: int = Field(5, ge=2)  # the number of classes that it takes; by default `way`

    @classmethod
    def defaults_for(cls, way: int) -> Mapping[str, Value]:
        return {"graph_way": way}

    def require_way(self, way: int) -> None:
        _require_way(self.graph_way, way)

    def build_head(self, shape: FeatureShape) -> Head:
        return GraphHead(shape, self.graph_way)


def _require_way(built_for: int, way: int) -> None:
    if way != built_for:
        raise InputError(
            f"A gnn takes only the way that it is built for, which is {built_for} classes, not "
            f"{way}. Train one with way={way} and the same train_way, or use another method."
        )


class _Graph(NamedTuple):
    nodes: Tensor  # of the support: [examples, embedding and label]
    slots: Tensor  # [way]: the place of each class in a label


class GraphHead(Head):
    """One graph for each query, whose own node comes first."""

    def __init__(self, shape: FeatureShape, way: int) -> None:
        super().__init__()
        self.way = way
        self.embed = nn.Sequential(
            nn.Flatten(),
            nn.Linear(shape.channels * shape.positions, _EMBEDDING, bias=False),
            nn.BatchNorm1d(_EMBEDDING),
        )
        widths = [_EMBEDDING + way + layer * _GROWTH for layer in range(3)]
        self.edges = nn.ModuleList(_edge_network(width) for width in widths)
        self.grow = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, _GROWTH), nn.BatchNorm1d(_GROWTH), nn.LeakyReLU())
            for width in widths[:2]
        )
        self.read_out = nn.Linear(2 * widths[2], way)
        # It starts by copying the neighbours' labels. From a random start, neither it nor the
        # edges get a useful gradient until the other has learned, and training stays at chance.
        labels = widths[2] + _EMBEDDING
        with torch.no_grad():
            self.read_out.weight.zero_()[:, labels : labels + way] = _LABEL_GAIN * torch.eye(way)

    def forward(self, support: Support, queries: Tensor) -> Tensor:
        # In one batch, so that batch norm treats the support and the queries alike.
        embedded = self.embed(torch.cat([support.features, queries]))
        examples, queries = embedded.tensor_split([len(support.features)])
        return self.compare(self._graph(Support(examples, support.counts)), queries)

    def prepare_support(self, support: Support) -> _Graph:
        return self._graph(Support(self.embed(support.features), support.counts))

    def prepare_queries(self, features: Tensor) -> Tensor:
        return self.embed(features)

    def compare(self, support: _Graph, queries: Tensor) -> Tensor:
        def score(chunk: Tensor) -> Tensor:
            unlabelled = F.pad(chunk, (0, self.way))[:, None]
            nodes = torch.cat([unlabelled, support.nodes.expand(len(chunk), -1, -1)], 1)
            return self._propagate(nodes)[:, support.slots]

        return self.in_chunks(score, queries, len(support.nodes) ** 2 * _EDGE_WIDTHS[0])

    def _graph(self, support: Support) -> _Graph:
        _require_way(self.way, support.way)
        slots = torch.arange(self.way, device=support.features.device)
        if not self.training:
            # The network is not symmetric in its labels. Giving them out by the classes' own
            # embeddings keeps the order of the classes from changing any score.
            slots = support.means()[:, 0].argsort().argsort()
        identity = torch.eye(self.way, dtype=support.features.dtype, device=slots.device)
        labels = zip(identity[slots], support.counts, strict=True)
        rows = torch.cat([label.expand(count, -1) for label, count in labels])
        return _Graph(torch.cat([support.features, rows], 1), slots)

    def _propagate(self, nodes: Tensor) -> Tensor:
        """Pass labels among nodes [queries, nodes, width], and return each first node's logits."""
        graphs, size, _ = nodes.shape
        # Edges are symmetric, and no node has one to itself, so each pair is scored once.
        one, other = torch.triu_indices(size, size, 1, device=nodes.device)
        for edges, grow in zip(self.edges[:2], self.grow, strict=True):
            table = nodes.new_full((graphs, size, size), -torch.inf)
            strengths = _strengths(edges, nodes[:, one], nodes[:, other])
            table[:, one, other] = table[:, other, one] = strengths
            joined = torch.cat([nodes, table.softmax(2) @ nodes], 2)
            nodes = torch.cat([nodes, grow(joined.flatten(0, 1)).view(graphs, size, -1)], 2)
        query, examples = nodes[:, :1], nodes[:, 1:]
        weights = _strengths(self.edges[2], query, examples).softmax(1)[:, None]
        return self.read_out(torch.cat([query, weights @ examples], 2))[:, 0]


def _edge_network(width: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((width, *_EDGE_WIDTHS)):
        layers += [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.LeakyReLU()]
    return nn.Sequential(*layers, nn.Linear(_EDGE_WIDTHS[-1], 1, bias=False))


def _strengths(edges: nn.Module, one: Tensor, other: Tensor) -> Tensor:
    gaps = (one - other).abs()
    return edges(gaps.flatten(0, 1)).view(gaps.shape[:2])

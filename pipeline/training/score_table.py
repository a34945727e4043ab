"""A head's scores on the validation classes, for classes of each of several sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...models.checkpoint import Model
from ...models.heads.base import Head, Support
from ..data.pack import SplitRows
from ..data.progress import ProgressCallback
from .scoring import encoded_table

_SIZES, _LARGEST = (1, 2, 3, 5, 10), 20
_QUERIES = 10  # of each class, at most
# Classes, and pairs of a query and a class at each size.
_BUDGET, _BUDGET_FOR_LARGE_MAPS = (50, 150_000), (20, 8_000)
_SMALL_MAP = 200_000  # products, to compare each position of one image with each of another
_FEWEST_DRAWS, _MOST_DRAWS = 3, 30


class _Draw(NamedTuple):
    examples: Tensor  # [classes, largest size]: a smaller class is the first few
    queries: Tensor
    labels: Tensor


class ScoreTable:
    """The same random examples and queries, to be scored by any head."""

    def __init__(
        self, model: Model, images: SplitRows, counts: Sequence[int], progress: ProgressCallback
    ) -> None:
        """Two classes or more must have two images."""
        usable = sorted((count for count in counts if count > 1), reverse=True)
        # A size that three classes in four can reach, with a quarter of their images to spare.
        largest = min(_LARGEST, usable[max(1, (3 * len(usable) - 1) // 4)] * 3 // 4)
        self.sizes = [*(size for size in _SIZES if size < largest), largest]
        given = (model.network, model.card.preprocessing, images)
        one = encoded_table(*given, np.zeros(1, np.int32))[:1][0]
        is_small = one.numel() * one[0].numel() <= _SMALL_MAP
        most_classes, pairs = _BUDGET if is_small else _BUDGET_FOR_LARGE_MAPS
        self._random, starts = np.random.default_rng(0), np.cumsum(counts) - counts
        classes = self._random.permutation(np.flatnonzero(np.array(counts) > largest))
        rows = [
            starts[each] + self._random.permutation(counts[each])[: 2 * (largest + _QUERIES)]
            for each in classes[:most_classes]
        ]
        self._features = encoded_table(*given, np.concatenate(rows).astype(np.int32), progress)
        self._rows = torch.arange(len(self._features)).split([len(each) for each in rows])
        self._draws = [self._draw()]
        draws = np.clip(
            pairs // (len(self._draws[0].queries) * len(rows)), _FEWEST_DRAWS, _MOST_DRAWS
        )
        self._draws += [self._draw() for _ in range(draws - 1)]
        labels = torch.cat([draw.labels for draw in self._draws])
        keys = torch.from_numpy(self._random.random((len(labels), len(rows))))
        self._columns = keys.scatter(1, labels[:, None], -1).argsort(1)

    @torch.no_grad()
    def logits(self, head: Head) -> Tensor:
        """[sizes, queries, classes]: each query's own class, and then the others at random."""
        drawn = []
        for draw in self._draws:
            queries = head.prepare_queries(self._features[draw.queries])
            drawn.append(torch.stack([self._score(head, draw, queries, n) for n in self.sizes]))
        return self._arranged(drawn)

    @torch.no_grad()
    def one_at_a_time(self, head: Head) -> Tensor:
        """The same, as means over each example alone: what subsets give beside a class of one."""
        drawn = []
        for draw in self._draws:
            queries = head.prepare_queries(self._features[draw.queries])
            alone = (draw._replace(examples=each) for each in draw.examples.split(1, dim=1))
            logits = torch.stack([self._score(head, each, queries, 1) for each in alone])
            drawn.append(torch.stack([logits[:size].mean(0) for size in self.sizes]))
        return self._arranged(drawn)

    def _arranged(self, drawn: list[Tensor]) -> Tensor:
        logits = torch.cat(drawn, 1).double().cpu()
        return logits.gather(2, self._columns.expand_as(logits))

    @torch.no_grad()
    def is_independent(self, head: Head) -> bool:
        """Whether the head gives a class the same score, whichever others are beside it."""
        draw, size = self._draws[0], min(2, self.sizes[-1])
        queries = head.prepare_queries(self._features[draw.queries[:: len(self._rows)]])
        try:
            together = self._score(head, draw, queries, size)
            alone = [
                self._score(head, draw._replace(examples=e), queries, size)
                for e in draw.examples.split(1)
            ]
        except Exception:  # a head of a fixed way, or a user's that cannot take one class
            return False
        tolerance = 1e-3 * together.std().item()
        return torch.allclose(torch.cat(alone, 1), together, rtol=1e-5, atol=tolerance)

    def _score(self, head: Head, draw: _Draw, queries: Tensor, size: int) -> Tensor:
        support = Support(
            self._features[draw.examples[:, :size].flatten()], (size,) * len(draw.examples)
        )
        return head.compare(head.prepare_support(support), queries)

    def _draw(self) -> _Draw:
        largest = self.sizes[-1]
        shuffled = [rows[self._random.permutation(len(rows))] for rows in self._rows]
        queries = [rows[largest : largest + _QUERIES] for rows in shuffled]
        labels = torch.repeat_interleave(torch.tensor([len(each) for each in queries]))
        return _Draw(torch.stack([rows[:largest] for rows in shuffled]), torch.cat(queries), labels)

"""Scoring queries against classes that differ in size.

Scored as it is, a larger class wins far too often: it offers more neighbours to match.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..calibration import SizeCorrection
from ..heads.base import Head, Support
from .examples import Examples

# Classes that are prepared together. A change to one class prepares no more than these again.
_BLOCK = 64
# Subsets are prepared once while they hold at most this many times the support set's examples.
_MAX_REPEATS = 4


class _Block(NamedTuple):
    """Classes of one size."""

    prepared: Any
    parts: int  # of each class
    offset: float


class CorrectedScorer:
    """For a head that scores each class on its own. No class's score depends on another class.

    A class above the largest size that was fitted is scored in parts, and their scores averaged.
    """

    def __init__(
        self,
        head: Head,
        correction: SizeCorrection,
        classes: Sequence[Examples],
        device: torch.device,
        earlier: object = None,
    ) -> None:
        """Work is taken over from `earlier`, if that scored some of these with the same head."""
        self._head, self._correction, self._device = head, correction, device
        kept = earlier._blocks if isinstance(earlier, CorrectedScorer) else {}
        self._blocks: dict[tuple[Examples, ...], _Block] = {
            group: kept.get(group) or self._prepare(group) for group in _groups(classes, list(kept))
        }
        columns = {each: n for n, each in enumerate(e for group in self._blocks for e in group)}
        self._columns = torch.tensor([columns[each] for each in classes], device=device)

    def __call__(self, features: Tensor) -> Tensor:
        """Logits [queries, way]."""
        queries = self._head.prepare_queries(features)
        logits = [self._score(block, queries) for block in self._blocks.values()]
        return torch.cat(logits, 1)[:, self._columns]

    def _prepare(self, group: tuple[Examples, ...]) -> _Block:
        count, rows = len(group[0]), [each.features for each in group]
        parts, size = self._correction.parts(count)
        if parts > 1:
            # Dealt out in an order of their own, so that the order of the files changes nothing.
            dealt = torch.arange(parts * size).view(size, parts).T.flatten() % count
            rows = [each[each.sum((1, 2, 3)).argsort()[dealt]] for each in rows]
        support = Support(torch.cat(rows).to(self._device), (size,) * (len(group) * parts))
        return _Block(self._head.prepare_support(support), parts, self._correction.offset(size))

    def _score(self, block: _Block, queries: Tensor) -> Tensor:
        logits = self._head.compare(block.prepared, queries).double()
        if block.parts > 1:
            logits = logits.unflatten(1, (-1, block.parts)).mean(2)
        return logits - block.offset


class SubsetScorer:
    """For any other head: the mean over subsets that are as large as the smallest class."""

    def __init__(self, head: Head, classes: Sequence[Examples], device: torch.device) -> None:
        self._head = head
        self._features = torch.cat([each.features for each in classes]).to(device)
        counts = [len(each) for each in classes]
        self._subsets, self._shots = _equal_subsets(counts), (min(counts),) * len(counts)
        fits = sum(map(len, self._subsets)) <= _MAX_REPEATS * sum(counts)
        self._prepared = list(self._prepare()) if fits else None

    def __call__(self, features: Tensor) -> Tensor:
        queries = self._head.prepare_queries(features)
        each = [self._head.compare(one, queries) for one in self._prepared or self._prepare()]
        return torch.stack(each).double().mean(0)

    def _prepare(self) -> Iterator[Any]:
        for rows in self._subsets:
            yield self._head.prepare_support(Support(self._features[rows], self._shots))


def _groups(
    classes: Sequence[Examples], earlier: list[tuple[Examples, ...]]
) -> list[tuple[Examples, ...]]:
    present = set(classes)
    groups = [g for g in earlier if len(g) == _BLOCK and present.issuperset(g)]
    grouped, by_size = {each for group in groups for each in group}, defaultdict(list)
    for examples in classes:
        if examples not in grouped:
            by_size[len(examples)].append(examples)
    return groups + [
        tuple(same[start : start + _BLOCK])
        for same in by_size.values()
        for start in range(0, len(same), _BLOCK)
    ]


def _equal_subsets(counts: list[int]) -> list[list[int]]:
    """Rows of the support set, as many from each class, that between them use every example."""
    fewest, starts = min(counts), list(accumulate(counts, initial=0))
    return [
        [
            start + (first + offset) % count
            for start, count in zip(starts, counts, strict=False)
            for offset in range(fewest)
        ]
        for first in range(0, max(counts), fewest)
    ]

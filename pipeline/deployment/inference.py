"""From pixels to each class's probability, and to how familiar a photograph looks.

`Recogniser` is the whole path. All that depends only on the examples is worked out when it is made,
so that its `forward` is plain tensor operations, which `torch.export` can trace.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...models.calibration import (
    NORMAL,
    Calibration,
    EmbeddingScores,
    GalleryFit,
    SizeCorrection,
    rough_calibration,
    with_tails,
)
from ...models.checkpoint import Model
from ...models.errors import FewsweepError
from ...models.heads.base import Head, Support
from ...models.images import ImageSource
from ...models.methods.prototypes import CosinePrototypeHead

# Classes that are prepared together. A change to one class prepares no more than these again.
_BLOCK = 64
# Subsets are prepared once while they hold at most this many times the support set's examples.
_MAX_REPEATS = 4
# Standard deviations. The tails go on this far, so that strangers still differ from each other.
_FARTHEST = 8.0
_AGREEMENT, _LENGTH = 0.5, 0.25
_LEAST_AGREEMENT = 0.4  # for a few classes that have nothing in common

# Plain forms of `groups.Origin`, whose file an export lacks.
Origins = Sequence[tuple[str | None, str | None, float | None]]


@dataclass(frozen=True, eq=False)
class Examples:
    """One class's encoded examples. They are compared by identity, so work on them can be kept."""

    features: Tensor  # [examples, channels, h, w]
    names: Sequence[str] = ()
    pictures: Sequence[ImageSource] = ()  # to show them by
    # Only a gallery knows the rest.
    checksums: Sequence[str] = ()
    origins: Origins = ()
    groups: Sequence[str] = ()  # "" for one that is alone

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def embeddings(self) -> Tensor:
        return embeddings(self.features)

    def group_numbers(self) -> Tensor:
        """Number each example's group by the place of its first example."""
        first: dict[object, int] = {}
        names = self.groups or [""] * len(self)
        return torch.tensor([first.setdefault(name or n, n) for n, name in enumerate(names)])


class Verdicts(NamedTuple):
    probabilities: Tensor  # [queries, way]
    familiarity: Tensor  # [queries]

    def known(self, keep_known: float) -> Tensor:
        return self.familiarity >= 1 - keep_known


class Recogniser(nn.Module):
    """A model with its classes' encoded examples. It stays on the device that the model is on.

    Work on classes that `earlier` had too is taken over from it.
    """

    def __init__(
        self,
        model: Model,
        classes: Sequence[Examples],
        earlier: "Recogniser | None" = None,
        fit: GalleryFit | None = None,
    ) -> None:
        super().__init__()
        self.model, self.network = model, model.network
        self.scorer: UnknownScorer = UnknownScorer(model, classes, earlier and earlier.scorer, fit)
        # A fine-tuned backbone is assembled on first use, which must not be during a trace.
        self._backbone = self.network.pretrained and self.network.pretrained.backbone
        self.eval()

    def forward(self, pixels: Tensor) -> Verdicts:
        """Score uint8 pixels [queries, side, side, 3], whose side is the model's `stored_size`."""
        return self.scorer(encode(self.model, pixels))


@torch.no_grad()
def encode(model: Model, pixels: Tensor) -> Tensor:
    """Turn uint8 pixels [n, side, side, 3] into features [n, channels, h, w]."""
    images = model.card.preprocessing.evaluation_view(pixels.to(model.network.device))
    return model.network.encode(images)


def embeddings(features: Tensor) -> Tensor:
    """Average each image's features into a vector of length one: [n, channels]."""
    return F.normalize(features.mean((2, 3)))


def calibration_for(model: Model, classes: Sequence[Examples]) -> Calibration:
    """Give the model's calibration or, if it has none, a rough one from the examples."""
    return model.card.calibration or rough_calibration(agreement(classes))


def agreement(classes: Sequence[Examples]) -> float:
    """Estimate the cosine between two photographs of one class that were not taken together.

    If no class has two such, take the cosine between neighbouring classes, which is lower.
    """
    within = []
    for each in classes:
        numbers = each.group_numbers()
        if (apart := numbers[:, None] != numbers).any():
            within.append((each.embeddings @ each.embeddings.T).cpu()[apart].mean().item())
    if within:
        return statistics.fmean(within)
    means = torch.stack([each.embeddings.mean(0) for each in classes])
    return max((means @ means.T).fill_diagonal_(-1).amax(1).mean().item(), _LEAST_AGREEMENT)


class UnknownScorer:
    """The part of a `Recogniser` after its encoder, for features that are at hand already."""

    @torch.no_grad()
    def __init__(
        self,
        model: Model,
        classes: Sequence[Examples],
        earlier: "UnknownScorer | None" = None,
        fit: GalleryFit | None = None,
    ) -> None:
        self._model, calibration = model, calibration_for(model, classes)
        head, device = model.network.head, model.network.device
        is_alike = earlier and earlier._model is model and model.card.calibration
        before: Sequence[object] = earlier._scorers if earlier and is_alike else [None]
        counts = [len(each) for each in classes]
        shots: float = min(counts)
        self._scorers: list[_CorrectedScorer | _SubsetScorer]  # familiarity reads the last
        if calibration.correction:
            self._scorers = [
                _CorrectedScorer(head, calibration.correction, classes, device, before[0])
            ]
            shots = statistics.geometric_mean(counts)
        else:
            self._scorers = [_SubsetScorer(head, classes, device)]
        self._rule = rule = calibration.rule
        if rule.scores != "head":
            other = EMBEDDING_HEADS[rule.scores]
            self._scorers.append(
                _CorrectedScorer(other, rule.correction, classes, device, before[-1])
            )
        self._temperature = (fit and fit.temperature) or model.card.temperature_at(shots)
        self._familiarity = _Familiarity(calibration, counts, fit)

    @torch.no_grad()
    def __call__(self, features: Tensor) -> Verdicts:
        logits = [scorer(features).cpu() for scorer in self._scorers]
        if not torch.compiler.is_exporting() and not logits[0].isfinite().all():
            raise FewsweepError("The model's scores are not finite numbers.")
        chances = (logits[0] / self._temperature).softmax(1)
        return Verdicts(chances, self._familiarity(self._rule.evidence(logits[-1])))

    @torch.no_grad()
    def logits(self, features: Tensor) -> Tensor:
        """Give the classes' scores before their temperature: [queries, way]."""
        return self._scorers[0](features).cpu()

    @torch.no_grad()
    def rule_logits(self, features: Tensor) -> Tensor:
        """Give the scores that familiarity is read from: [queries, way]."""
        return self._scorers[-1](features).cpu()


class _Familiarity:
    """The share of known photographs that would look less like the examples than a query does.

    A known photograph is taken to be equally likely to be of any of the classes.
    """

    def __init__(
        self, calibration: Calibration, counts: Sequence[int], fit: GalleryFit | None
    ) -> None:
        sizes, deviates = Counter(counts), fit.deviates if fit else NORMAL
        self._shares = torch.tensor(list(sizes.values())).double() / len(counts)
        known = (calibration.evidence_at(deviates, len(counts), size) for size in sizes)
        # Between each quantile and the next, a ramp climbs to the next one's normal deviate.
        edges = torch.from_numpy(np.stack([with_tails(each, _FARTHEST) for each in known]))
        self._tops, self._widths = edges[:, 1:], edges.diff().clamp_min(1e-30)
        self._rises = torch.from_numpy(np.diff([-_FARTHEST, *NORMAL, _FARTHEST]))

    def __call__(self, evidence: Tensor) -> Tensor:
        climbed = 1 - ((self._tops - evidence[:, None, None]) / self._widths).clamp(0, 1)
        return torch.special.ndtr(climbed @ self._rises - _FARTHEST) @ self._shares


class _Block(NamedTuple):
    """Classes of one size."""

    prepared: Any
    parts: int  # of each class
    offset: float


class _CorrectedScorer:
    """Scores for classes of unequal sizes, from a head that scores each class on its own.

    A larger class offers more neighbours to match, so its size's offset is taken off its score.
    A class above the largest size that was fitted is scored in parts, whose scores are averaged.
    """

    def __init__(
        self,
        head: Head,
        correction: SizeCorrection,
        classes: Sequence[Examples],
        device: torch.device,
        earlier: object = None,
    ) -> None:
        """Prepare the classes, taking over the blocks that `earlier` has prepared already."""
        self._head, self._correction, self._device = head, correction, device
        kept = earlier._blocks if isinstance(earlier, _CorrectedScorer) else {}
        self._blocks: dict[tuple[Examples, ...], _Block] = {
            group: kept.get(group) or self._prepare(group) for group in _groups(classes, list(kept))
        }
        columns = {each: n for n, each in enumerate(e for group in self._blocks for e in group)}
        self._columns = torch.tensor([columns[each] for each in classes], device=device)

    def __call__(self, features: Tensor) -> Tensor:
        """Give the logits [queries, way]."""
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


class _SubsetScorer:
    """The same from any other head: the mean over subsets as large as the smallest class."""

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
    """List subsets of rows that take as many from each class, and together use every example."""
    fewest, starts = min(counts), list(accumulate(counts, initial=0))
    return [
        [
            start + (first + offset) % count
            for start, count in zip(starts, counts, strict=False)
            for offset in range(fewest)
        ]
        for first in range(0, max(counts), fewest)
    ]


class _AdjustedCosineHead(Head):
    """The cosine to a class's mean, less what makes it high for a stranger too.

    Examples that agree closely should be matched closely. And a long embedding is often of a
    photograph that is typical of some other class.
    """

    def prepare_support(self, support: Support) -> Tensor:
        means = Support(embeddings(support.features), support.counts).means()
        agreement = means.norm(dim=1, keepdim=True)
        return torch.cat(
            [F.normalize(means), -_AGREEMENT * agreement, torch.ones_like(agreement)], 1
        )

    def prepare_queries(self, features: Tensor) -> Tensor:
        means = features.mean((2, 3))
        length = means.norm(dim=1, keepdim=True).clamp_min(1e-12)
        return torch.cat([means / length, torch.ones_like(length), -_LENGTH * length.log()], 1)

    def compare(self, support: Tensor, queries: Tensor) -> Tensor:
        return queries @ support.T


# Scores that need no trained head, from which familiarity may be read. A stored calibration names
# one, so what each computes must never change.
EMBEDDING_HEADS: dict[EmbeddingScores, Head] = {
    "cosine": CosinePrototypeHead(),
    "adjusted_cosine": _AdjustedCosineHead(),
}

"""Testing a gallery on photographs that were not taken together with the examples that judge them.

Both `gallery check` and the fit of a gallery's threshold for "unknown" do that.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ...models.calibration import GalleryFit
from ...models.checkpoint import Model
from ...models.images import ImageSource
from ...models.pretrained.encoder import scatter_within
from ..data.groups import UNGROUPED, Origin
from ..data.progress import LEAVING_OUT, ProgressCallback
from ..training.training_record import trained_on, training_record
from .class_files import copies_of, groups_of
from .inference import Examples, Origins, UnknownScorer, calibration_for

BATCH, _FOLDS = 64, 20


def only_copies_joined(examples: Examples, no_groups: bool = False) -> Examples:
    """Group a class by its near-copies alone or, with `no_groups`, by identical pixels."""
    origins = [UNGROUPED] if no_groups else [Origin(*each) for each in examples.origins]
    return replace(examples, groups=copies_of(origins, examples.pictures))


def with_groups(examples: Examples) -> Examples:
    """Find the groups of a class that 0.1.0 stored without any."""
    return examples if examples.groups else only_copies_joined(examples)


class Apart(NamedTuple):
    """How a query stands to its class's examples."""

    by_visit: bool  # whether it was not taken together with any of them
    by_pixels: bool  # whether it is no near-copy of one
    group: str


def apart_from(
    examples: Examples, origins: Origins, pictures: Sequence[ImageSource]
) -> list[Apart]:
    """Find which of a class's queries can test it."""
    all_pictures, count = [*examples.pictures, *pictures], len(examples)
    placed = [Origin(*each) for each in (*examples.origins, *origins)]
    visits, copies = groups_of(placed, all_pictures), copies_of(placed, all_pictures)
    taken = {*visits[:count], *copies[:count]} - {""}
    return [
        Apart(visit not in taken, copy not in taken, visit)
        for visit, copy in zip(visits[count:], copies[count:], strict=True)
    ]


class Fold(NamedTuple):
    """A gallery with and without some of its groups, and those groups' examples as queries."""

    whole: Sequence[Examples]
    rest: list[Examples]
    queries: Tensor  # their features
    labels: list[int]
    rows: list[int]  # each query's place in its class


def folds(model: Model, classes: Sequence[Examples], progress: ProgressCallback) -> Iterator[Fold]:
    """Leave out each group once. A class of one group always stays.

    Every class loses a group at once. If only a query's own class shrank, that would give it away.
    """
    rest, refit = list(classes), _Rewhitening(model, classes)
    gone = [torch.zeros(len(each), dtype=torch.bool) for each in classes]
    for done, chosen in enumerate(divided := _divide(classes), 1):
        for label, rows in chosen.items():
            gone[label] = torch.isin(torch.arange(len(classes[label])), torch.tensor(rows))
            rest[label] = Examples(classes[label].features[~gone[label]])
        queries = torch.cat([classes[label].features[rows] for label, rows in chosen.items()])
        labels = [label for label, rows in chosen.items() for _ in rows]
        rows = [row for rows in chosen.values() for row in rows]
        yield refit(Fold(classes, list(rest), queries, labels, rows), gone)
        progress(LEAVING_OUT, done, len(divided))


def _divide(classes: Sequence[Examples]) -> list[dict[int, list[int]]]:
    """Deal the groups into folds, as each class's rows. A visit leaves all its classes together."""
    groups: dict[object, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for label, examples in enumerate(classes):
        for row, name in enumerate(examples.groups or [""] * len(examples)):
            groups[name or (label, row)][label].append(row)
    dealt: list[dict[int, list[int]]] = [{} for _ in range(_FOLDS)]
    for group in sorted(groups.values(), key=len, reverse=True):
        fold = min(dealt, key=lambda fold: sum(len(fold.get(label, ())) for label in group))
        for label, rows in group.items():
            fold[label] = fold.get(label, []) + rows
    kept = ({c: rows for c, rows in fold.items() if len(rows) < len(classes[c])} for fold in dealt)
    return [fold for fold in kept if fold]


class _Rewhitening:
    """Takes a fold's queries out of a whitening that was fitted on the gallery's own examples.

    That whitening damps just the ways in which they differ from their classes, so otherwise they
    would look far more familiar than a new photograph can.
    """

    def __init__(self, model: Model, classes: Sequence[Examples]) -> None:
        self._rate = training_record(model.card).whitening_rate
        if self._rate:
            self._means = [each.features.mean((2, 3)) for each in classes]
            self._fitted = list(map(torch.tensor, trained_rows(model, classes)))
            self._whole = self._scatter(self._fitted)

    def __call__(self, fold: Fold, gone: Sequence[Tensor]) -> Fold:
        if not self._rate:
            return fold
        stays = [fitted & ~rows for fitted, rows in zip(self._fitted, gone, strict=True)]
        shares, axes = torch.linalg.eigh(self._rate * (self._whole - self._scatter(stays)))
        matrix = (axes * (1 - shares).clamp_min(1e-5).rsqrt()).float()

        def whitened(features: Tensor) -> Tensor:  # such a gallery's head reads only the means
            return (features.mean((2, 3)) @ matrix)[:, :, None, None]

        whole, rest = ([Examples(whitened(e.features)) for e in own] for own in fold[:2])
        return fold._replace(whole=whole, rest=rest, queries=whitened(fold.queries))

    def _scatter(self, chosen: Sequence[Tensor]) -> Tensor:
        return scatter_within([e[rows] for e, rows in zip(self._means, chosen, strict=True)])


def trained_rows(model: Model, classes: Sequence[Examples]) -> list[list[bool]]:
    """Say of each class's examples whether the model has learned from them."""
    seen = trained_on(model.card, (checksum for each in classes for checksum in each.checksums))
    return [[checksum in seen for checksum in each.checksums] for each in classes]


def scored_folds(
    model: Model, classes: Sequence[Examples], fit: GalleryFit | None, progress: ProgressCallback
) -> Iterator[tuple[Fold, UnknownScorer]]:
    """Yield each fold with a scorer of what remains, which has the whole gallery's calibration."""
    model, scorer = with_fixed_calibration(model, classes), None
    for fold in folds(model, classes, progress):
        yield fold, (scorer := UnknownScorer(model, fold.rest, scorer, fit))


def with_fixed_calibration(model: Model, classes: Sequence[Examples]) -> Model:
    """Give a model the calibration that it has with these classes, whichever are then left out."""
    calibration = calibration_for(model, classes)
    return replace(model, card=model.card.model_copy(update={"calibration": calibration}))


def in_batches(model: Model, score: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    return torch.cat([score(each.to(model.network.device)) for each in features.split(BATCH)])

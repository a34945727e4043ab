"""Testing a gallery on photographs that were not taken together with the examples that judge them.

Both `gallery check` and the fit of a gallery's threshold for "unknown" do that.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...models.calibration import NORMAL, Calibration, GalleryFit, SizeCorrection
from ...models.checkpoint import Model
from ...models.images import ImageSource
from ...models.pretrained.encoder import scatter_within
from ..data.groups import UNGROUPED, Origin
from ..data.progress import LEAVING_OUT, ProgressCallback
from ..training.scoring import fit_temperature
from ..training.training_record import trained_on, training_record
from .class_files import copies_of, groups_of
from .inference import Examples, Origins, UnknownScorer, calibration_for

FEWEST_PHOTOGRAPHS = 10  # to fit a threshold on
BATCH, _FOLDS = 64, 20
# The most examples that a fit asks about. Comparing large maps is slow, so they get fewer.
_MOST_ASKED, _MOST_ASKED_OF_LARGE_MAPS, _SMALL_MAP = 2000, 200, 25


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
            self._fitted = list(map(torch.tensor, _trained_rows(model, classes)))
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


def _trained_rows(model: Model, classes: Sequence[Examples]) -> list[list[bool]]:
    """Say of each class's examples whether the model has learned from them."""
    seen = trained_on(model.card, (checksum for each in classes for checksum in each.checksums))
    return [[checksum in seen for checksum in each.checksums] for each in classes]


def scored_folds(
    model: Model, classes: Sequence[Examples], fit: GalleryFit | None, progress: ProgressCallback
) -> Iterator[tuple[Fold, UnknownScorer]]:
    """Yield each fold with a scorer of what remains, which has the whole gallery's calibration."""
    model, scorer = _with_calibration(model, classes), None
    for fold in folds(model, classes, progress):
        yield fold, (scorer := UnknownScorer(model, fold.rest, scorer, fit))


def _with_calibration(model: Model, classes: Sequence[Examples]) -> Model:
    calibration = calibration_for(model, classes)
    return replace(model, card=model.card.model_copy(update={"calibration": calibration}))


def in_batches(model: Model, score: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    return torch.cat([score(each.to(model.network.device)) for each in features.split(BATCH)])


def fit_on_examples(
    model: Model, classes: Sequence[Examples], progress: ProgressCallback
) -> GalleryFit | None:
    """Fit the threshold on the examples, or return None if too few of them can be left out.

    Those that the model trained on are not asked about, since new photographs look less familiar.
    """
    classes, calibration = list(map(with_groups, classes)), calibration_for(model, classes)
    is_fair = bool(training_record(model.card).whitening_rate)
    is_new = [[is_fair or not seen for seen in rows] for rows in _trained_rows(model, classes)]
    is_slow = calibration.rule.scores == "head" and classes[0].features[0, 0].numel() > _SMALL_MAP
    most = _MOST_ASKED_OF_LARGE_MAPS if is_slow else _MOST_ASKED
    share, random = most / max(1, sum(map(sum, is_new))), np.random.default_rng(0)
    holders = defaultdict(list)  # the classes that have each group
    for label, examples in enumerate(classes):
        for name in set(examples.groups) - {""}:
            holders[name].append(label)
    fixed, whole = _with_calibration(model, classes), None
    deviates, labels = list[float](), list[int]()
    for fold, rest in scored_folds(model, classes, None, progress):
        places = enumerate(zip(fold.labels, fold.rows, strict=True))
        asked = [n for n, (c, row) in places if is_new[c][row] and random.random() < share]
        if not asked:
            continue
        whole = UnknownScorer(fixed, fold.whole, whole)
        logits, without = (
            in_batches(model, each.rule_logits, fold.queries[asked]) for each in (whole, rest)
        )
        # Other classes stay whole, as a new photograph meets them, unless they share its visit.
        for place, n in enumerate(asked):
            labels.append(label := fold.labels[n])
            shrunk = holders.get(classes[label].groups[fold.rows[n]], [label])
            scores = logits[place, label].item(), without[place, label].item()
            sizes = len(classes[label]), len(fold.rest[label])
            logits[place, shrunk] = without[place, shrunk]
            logits[place, label] = _at_full_size(calibration.rule.correction, scores, sizes)
        deviates += _deviates(calibration, logits, classes, labels[len(deviates) :])
    if len(labels) < FEWEST_PHOTOGRAPHS:
        return None
    counts = Counter(labels)
    # A class's examples test each other, so they are worth one fewer: two give just one distance.
    worth = sum(1 - 1 / len(classes[label]) for label in labels)
    quantiles = _quantiles(deviates, [1 / counts[label] for label in labels], worth)
    return GalleryFit(deviates=quantiles, photographs=len(labels))


def _at_full_size(
    correction: SizeCorrection, scores: tuple[float, float], sizes: tuple[int, int]
) -> float:
    """Estimate a left-out example's score for its class, had other photographs filled the gap.

    It takes the class's scores and sizes, first whole and then without the example's group. The
    correction for size is too kind to classes that vary less than the validation classes do, so it
    is capped at what a distance to the class's mean would gain.
    """
    (with_it, without), (size, rest) = scores, sizes
    step = correction.offset(size) - correction.offset(rest)
    share = (size - rest) / (size + rest)
    return min(without, (1 - share) * (without - step) + share * with_it)


def fit_on_field(
    model: Model, classes: Mapping[str, Examples], field: Mapping[str, Examples]
) -> GalleryFit | None:
    """Fit the threshold and the temperature on labelled photographs that are not examples.

    If too few are from other visits than the examples, it takes all but the examples' near-copies.
    """
    apart = {c: apart_from(classes[c], e.origins, e.pictures) for c, e in field.items()}
    usable = {label: [each.by_visit for each in own] for label, own in apart.items()}
    if sum(map(sum, usable.values())) < FEWEST_PHOTOGRAPHS:
        usable = {label: [each.by_pixels for each in own] for label, own in apart.items()}
    labels = [label for label, rows in usable.items() for _ in range(sum(rows))]
    if len(labels) < FEWEST_PHOTOGRAPHS:
        return None
    features = torch.cat([field[label].features[rows] for label, rows in usable.items()])
    examples, places = list(classes.values()), list(map(list(classes).index, labels))
    scorer, calibration = UnknownScorer(model, examples), calibration_for(model, examples)
    logits = in_batches(model, scorer.rule_logits, features)
    return GalleryFit(
        deviates=_quantiles(
            _deviates(calibration, logits, examples, places), [1] * len(labels), len(labels)
        ),
        photographs=len(labels),
        is_from_field=True,
        temperature=cautious_temperature(in_batches(model, scorer.logits, features), places),
    )


def _deviates(
    calibration: Calibration, logits: Tensor, classes: Sequence[Examples], labels: Sequence[int]
) -> list[float]:
    """Place each query among the known photographs that a calibration expects of its class."""
    evidence = zip(calibration.rule.evidence(logits).tolist(), labels, strict=True)
    return [calibration.deviate_of(each, len(classes), len(classes[c])) for each, c in evidence]


def cautious_temperature(logits: Tensor, labels: Sequence[int]) -> float:
    """Fit a temperature with room for an error, so that a few successes give no certainty."""
    return fit_temperature(logits, torch.tensor(labels), 1 / (len(labels) + 2))


def _quantiles(values: Sequence[float], weights: Sequence[float], worth: float) -> list[float]:
    """Estimate the quantiles at `LEVELS`, so that a new value falls below each as often as it says.

    A new value is as likely to fall into any of the n + 1 gaps between n others, where n is their
    `worth`. Beyond the first and the last, the values go on in a straight line from the middle.
    """
    order = np.argsort(values)
    ordered, shares = np.asarray(values)[order], np.asarray(weights)[order] / sum(weights)
    levels = (worth * (shares.cumsum() - shares / 2) + 0.5) / (worth + 1)
    places = np.array([statistics.NormalDist().inv_cdf(level) for level in levels])
    middle, far = np.interp(0, places, ordered), 10
    ends = middle + far * (ordered[[0, -1]] - middle) / np.abs(places[[0, -1]])
    return np.interp(NORMAL, [-far, *places, far], [ends[0], *ordered, ends[1]]).tolist()

"""Fitting a gallery's threshold for "unknown", on its examples or on field photographs."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ...models.calibration import NORMAL, Calibration, GalleryFit, SizeCorrection
from ...models.checkpoint import Model
from ..data.progress import ProgressCallback
from ..training.scoring import fit_temperature
from ..training.training_record import training_record
from .inference import Examples, UnknownScorer, calibration_for
from .leaving_out import (
    apart_from,
    in_batches,
    scored_folds,
    trained_rows,
    with_fixed_calibration,
    with_groups,
)

FEWEST_PHOTOGRAPHS = 10  # to fit a threshold on
# The most examples that a fit asks about. Comparing large maps is slow, so they get fewer.
_MOST_ASKED, _MOST_ASKED_OF_LARGE_MAPS, _SMALL_MAP = 2000, 200, 25


def fit_on_examples(
    model: Model, classes: Sequence[Examples], progress: ProgressCallback
) -> GalleryFit | None:
    """Fit the threshold on the examples, or return None if too few of them can be left out.

    Those that the model trained on are not asked about, since new photographs look less familiar.
    """
    classes, calibration = list(map(with_groups, classes)), calibration_for(model, classes)
    is_fair = bool(training_record(model.card).whitening_rate)
    is_new = [[is_fair or not seen for seen in rows] for rows in trained_rows(model, classes)]
    is_slow = calibration.rule.scores == "head" and classes[0].features[0, 0].numel() > _SMALL_MAP
    most = _MOST_ASKED_OF_LARGE_MAPS if is_slow else _MOST_ASKED
    share, random = most / max(1, sum(map(sum, is_new))), np.random.default_rng(0)
    holders = defaultdict(list)  # the classes that have each group
    for label, examples in enumerate(classes):
        for name in set(examples.groups) - {""}:
            holders[name].append(label)
    fixed, whole = with_fixed_calibration(model, classes), None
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

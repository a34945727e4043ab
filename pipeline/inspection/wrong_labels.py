"""How ill each image fits its label, by cross-validated, whitened prototypes.

An image is compared with each class's mean without itself, in a space that was whitened without it.
The images that fit worst are then left out of the means, and all are scored again.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_FOLDS, _ROUNDS, _ESTIMATES = 5, 2, 5
_WHITENING = 0.8  # the share of the covariance within classes, beside the identity
_SCALES = torch.logspace(0, 2.5, 26)  # tried, for turning cosines into probabilities
_PRIOR = 0.05  # share of labels that are wrong, as a first guess
_BLOCK, _CALIBRATED = 1024, 2000  # images


class LabelFit(NamedTuple):
    rivals: Tensor  # for each image, the likeliest other class
    scores: Tensor  # the log odds of that class against its own; -inf if it is alone in its class
    # Above this, a label is likelier wrong than the image is unusual, given how few labels are.
    sure_score: float


def fit_labels(embeddings: Tensor, labels: Tensor) -> LabelFit:
    """Score each image by how much better it fits another class than its own."""
    features, classes = F.normalize(embeddings - embeddings.mean(0)), int(labels.max()) + 1
    trusted = torch.ones(len(labels), dtype=torch.bool)
    for _ in range(_ROUNDS):
        rivals, scores = _round(features, labels, classes, trusted)
        trusted = scores < _sure_score(_PRIOR, classes) / 2
    # The fewer labels that seem wrong, the likelier that an ill fit is only an unusual photograph.
    wrong = _PRIOR
    for _ in range(_ESTIMATES):
        wrong = (int((scores > _sure_score(wrong, classes)).sum()) + 0.5) / (len(labels) + 1)
    return LabelFit(rivals, scores, _sure_score(wrong, classes))


def _sure_score(wrong: float, classes: int) -> float:
    return max(0.0, math.log((1 - wrong) * max(classes - 1, 1) / wrong))


def _round(
    features: Tensor, labels: Tensor, classes: int, trusted: Tensor
) -> tuple[Tensor, Tensor]:
    count = len(labels)
    sizes = torch.bincount(labels[trusted], minlength=classes)
    sums = features.new_zeros(classes, features.shape[1])
    sums.index_add_(0, labels[trusted], features[trusted])
    rivals, margins = labels.clone(), torch.full((count,), -math.inf)
    sampled: list[tuple[Tensor, Tensor]] = []
    folds, every = torch.arange(count) % _FOLDS, math.ceil(count / _CALIBRATED)
    for fold in range(min(_FOLDS, count)):
        fitted = trusted & (folds != fold)
        matrix = _whitening(features[fitted], labels[fitted], classes)
        whitened_sums = sums @ matrix
        prototypes = F.normalize(whitened_sums)
        for rows in (folds == fold).nonzero()[:, 0].split(_BLOCK):
            own, queries = labels[rows], features[rows] @ matrix
            without = F.normalize(whitened_sums[own] - queries * trusted[rows, None])
            cosines = F.normalize(queries) @ prototypes.T
            cosines[:, sizes == 0] = -1
            to_own = (F.normalize(queries) * without).sum(1)
            best, rivals[rows] = cosines.scatter(1, own[:, None], -2).max(1)
            has_others = sizes[own] > trusted[rows]
            is_alone = torch.bincount(labels)[own] == 1
            margins[rows] = (best - to_own * has_others).masked_fill(is_alone, -math.inf)
            cosines.scatter_(1, own[:, None], to_own[:, None])
            sampled.append((cosines[has_others][::every], own[has_others][::every]))
    return rivals, margins * _scale(*map(torch.cat, zip(*sampled, strict=True)))


def _whitening(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Compute a matrix that damps the directions in which images of one class differ."""
    means = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)
    means /= torch.bincount(labels, minlength=classes).clamp(1)[:, None]
    deviations = features - means[labels]
    variances, axes = torch.linalg.eigh((deviations.T @ deviations).double())
    mixed = 1 - _WHITENING + _WHITENING * variances.clamp(0) / variances.mean().clamp(1e-12)
    return (axes * mixed.rsqrt()).float()


def _scale(cosines: Tensor, labels: Tensor) -> float:
    """Choose the scale of cosines that makes the labels likeliest, if a few are random."""
    chance = _PRIOR / cosines.shape[1]
    own = ((scale * cosines).softmax(1).gather(1, labels[:, None]) for scale in _SCALES)
    fits = torch.stack([((1 - _PRIOR) * each + chance).log().sum() for each in own])
    return float(_SCALES[fits.argmax()])

"""A model of trials' scores, over their settings and their progress. It is a Gaussian process.

A score is a trend with progress, plus a smooth function of the settings and the progress, plus the
trial's own luck, plus noise. So one model forecasts both a new point and a trial that has paused.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

from ...models.settings import Value
from ...search_spaces.space import Point, Range, Space, is_ordered, nearest
from ..training.scores import best_evaluation
from .records import RUNGS, TrialRecord

Array = NDArray[np.float64]

# The medians of the priors, for scores of unit variance: the variances of the smooth part, of luck
# and of noise, and how fast a score forgets earlier progress. Their logarithms are normal.
_PRIOR = (0.8, 0.08, 0.02, 0.4)
_RELEVANCE = 8.0  # the same for the keys' inverse squared length scales, summed over the keys
_PRIOR_SPREAD = 1.0
_POWER = 1.5  # above 1, so that a curve's slope counts as well as its last score
_ITERATIONS = 12
_MOST_SCORES = 300  # which bounds the time of a choice


class Coordinates:
    """A space's points as rows of numbers from 0 to 1, with a column for each searched key.

    The first column is the method. Methods share a key's column if they search the same values.
    """

    def __init__(self, space: Space) -> None:
        self.methods = list(space.methods)
        searched = [list(space.searched(method).items()) for method in self.methods]
        self.columns: list[tuple[str, list[Value] | Range]] = [("method", [*self.methods])]
        for column in (column for own in searched for column in own):
            if column not in self.columns:
                self.columns.append(column)
        self.applies = np.array([[column in own for column in self.columns] for own in searched])
        self.applies[:, 0] = True
        self.is_word = np.array(
            [isinstance(d, list) and not is_ordered(d) for _, d in self.columns]
        )
        self.choices = np.array([len(d) if isinstance(d, list) else 0 for _, d in self.columns])
        # The column of each feature. A word has a feature for each of its choices.
        widths = np.where(self.is_word, self.choices, 1)
        self.owners = np.repeat(range(len(widths)), widths)
        self._choice = np.concatenate([np.arange(width) for width in widths])

    def row(self, params: Mapping[str, Value]) -> Array:
        """Place a method and its settings. A key that the method lacks is put in the middle."""
        columns = zip(
            self.columns, self.applies[self.methods.index(str(params["method"]))], strict=True
        )
        return np.array(
            [_place(d, params[key]) if applies else 0.5 for (key, d), applies in columns]
        )

    def point(self, row: Array) -> tuple[str, Point]:
        method, *values = (_value(d, x) for (_, d), x in zip(self.columns, row, strict=True))
        applies = self.applies[self.methods.index(str(method)), 1:]
        keys = zip(self.columns[1:], values, applies, strict=True)
        return str(method), {key: value for (key, _), value, is_own in keys if is_own}

    def features(self, rows: Array) -> Array:
        """Turn rows into vectors, in which two words are as far apart as the ends of a range."""
        picked = np.minimum((rows * self.choices).astype(int), self.choices - 1)
        numbers = np.where(self.choices, picked / np.maximum(self.choices - 1, 1), rows) - 0.5
        words = (picked[:, self.owners] == self._choice) - 1 / np.maximum(self.choices, 1)[
            self.owners
        ]
        features = np.where(self.is_word[self.owners], words / np.sqrt(2), numbers[:, self.owners])
        return features * self.applies[picked[:, 0]][:, self.owners]


def _place(domain: list[Value] | Range, value: Value) -> float:
    value = nearest(domain, value)
    if isinstance(domain, list):
        return (domain.index(value) + 0.5) / len(domain)
    low, high, number = map(np.log if domain.log else float, (domain.low, domain.high, value))
    return float((number - low) / (high - low))


def _value(domain: list[Value] | Range, place: float) -> Value:
    if isinstance(domain, list):
        return domain[min(int(place * len(domain)), len(domain) - 1)]
    low, high = domain.low, domain.high
    number = float(low * (high / low) ** place if domain.log else low + (high - low) * place)
    if domain.is_whole:
        return round(number)
    return float(nearest(domain, float(f"{number:.12g}")))


class Sites(NamedTuple):
    """Places at which a score is seen or forecast."""

    features: Array
    shares: Array  # of a trial's budget
    trials: NDArray[np.int_]  # by number. Only the sites of one trial share its luck.

    def take(self, places: Sequence[int] | NDArray[np.int_]) -> "Sites":
        return Sites(self.features[places], self.shares[places], self.trials[places])

    def at(self, shares: Array | float) -> Self:
        return self._replace(shares=np.broadcast_to(shares, len(self.trials)))


def seen_scores(trials: Sequence[TrialRecord]) -> tuple[NDArray[np.int_], Array, Array]:
    """List trials' best scores at each rung and at their end: the trials, shares and scores.

    A trial is given by its place in `trials`. One that failed ends with the lowest score of all.
    """
    seen = []
    for place, trial in enumerate(trials):
        seen += [
            (place, rung, best_evaluation(e).score.accuracy) for rung, e in trial.rungs.items()
        ]
        if trial.state in ("complete", "failed"):
            seen.append(
                (place, 1.0, (trial.val_accuracy or 0) if trial.state == "complete" else np.inf)
            )
    places, shares, scores = np.array(seen).reshape(-1, 3).T
    scores = np.where(scores < np.inf, scores, min(scores.min(initial=np.inf), 1.0))
    # Of very many, half are the best, and the others are spread over the rest.
    ranked, half = np.argsort(-scores), _MOST_SCORES // 2
    kept = np.sort(np.concatenate([ranked[:half], ranked[half :: 1 + len(ranked[half:]) // half]]))
    return places[kept].astype(int), shares[kept], scores[kept]


class ScoreModel:
    """The model, given some scores. `logs` are its hyperparameters, which `fit` finds."""

    def __init__(self, sites: Sites, scores: Array, owners: NDArray[np.int_], logs: Array) -> None:
        self._sites, self._owners, self.logs = sites, owners, logs
        self._level = float(scores.mean()) if len(scores) else 0.0
        self._scale = float(scores.std() or 1) if len(scores) else 1.0
        self._scores = (scores - self._level) / self._scale
        self._smooth, self._luck, self._noise, self._decay = np.exp(logs[:4])
        self._stretch = np.exp(logs[4:] / 2)[owners]
        covariance = self._covariance(sites, sites) + self._noise * np.eye(len(scores))
        self._factor = cho_factor(covariance, lower=True, check_finite=False)
        self._weights = cho_solve(self._factor, self._scores, check_finite=False)

    @classmethod
    def fit(
        cls,
        sites: Sites,
        scores: Array,
        owners: NDArray[np.int_],
        random: np.random.Generator | None = None,
    ) -> Self:
        """Find the most probable hyperparameters.

        With `random`, the prior is first moved to a draw from itself. Several such fits then show
        how far the scores leave the hyperparameters in doubt.
        """
        keys = owners[-1] + 1
        prior = np.log([*_PRIOR, *[_RELEVANCE / keys] * keys])

        if random:
            prior = random.normal(prior, _PRIOR_SPREAD)
        if not len(scores):
            return cls(sites, scores, owners, prior)

        def loss(logs: Array) -> tuple[float, Array]:
            misfit, slopes = cls(sites, scores, owners, logs)._misfit()
            away = (logs - prior) / _PRIOR_SPREAD
            return misfit + float(away @ away) / 2, slopes + away / _PRIOR_SPREAD

        bounds = np.column_stack([prior - 5, prior + 5])
        found = minimize(loss, prior, jac=True, bounds=bounds, options={"maxiter": _ITERATIONS})
        return cls(sites, scores, owners, found.x)

    def supposing(self, sites: Sites) -> "ScoreModel":
        """Return the model that it would be if these sites scored as it expects."""
        both = Sites._make(map(np.concatenate, zip(self._sites, sites, strict=True)))
        scores = np.concatenate(
            [self._level + self._scale * self._scores, self._explained(sites)[0]]
        )
        return ScoreModel(both, scores, self._owners, self.logs)

    def forecast(self, sites: Sites) -> Array:
        """Forecast the sites' scores at their trials' end.

        The three rows are the means, their standard deviations, and the standard deviations of the
        change in each mean that a score at the site's own share would make.
        """
        ends = sites.at(1.0)
        (means, at_end), (_, at_site) = self._explained(ends), self._explained(sites)
        variance = self._own_covariance(ends.shares, ends.shares) - (at_end**2).sum(0)
        common = self._own_covariance(ends.shares, sites.shares) - (at_end * at_site).sum(0)
        seen = self._own_covariance(sites.shares, sites.shares) - (at_site**2).sum(0) + self._noise
        spreads = np.sqrt(np.maximum(variance, 1e-9)), np.abs(common) / np.sqrt(seen) + 1e-9
        return np.vstack([means, self._scale * np.array(spreads)])

    def joint(self, sites: Sites) -> tuple[Array, Array]:
        """Return the mean and the covariance of the scores that would be measured at the sites."""
        means, explained = self._explained(sites)
        prior = self._covariance(sites, sites) + self._noise * np.eye(len(means))
        return means, self._scale**2 * (prior - explained.T @ explained)

    def _explained(self, sites: Sites) -> tuple[Array, Array]:
        across = self._covariance(self._sites, sites)
        whitened = solve_triangular(self._factor[0], across, lower=True, check_finite=False)
        return self._level + self._scale * (self._weights @ across), whitened

    def _covariance(self, one: Sites, other: Sites) -> Array:
        distances, shares = self._distances(one, other), (one.shares[:, None], other.shares)
        alike = self._smooth * _matern(distances) + self._luck * (
            one.trials[:, None] == other.trials
        )
        return alike * np.exp(-self._decay * _apart(*shares)) + _trend(*shares)

    def _own_covariance(self, one: Array, other: Array) -> Array:
        """Return the covariances between two shares of one trial."""
        alike = (self._smooth + self._luck) * np.exp(-self._decay * _apart(one, other))
        return alike + _trend(one, other)

    def _distances(self, one: Sites, other: Sites) -> Array:
        a, b = one.features * self._stretch, other.features * self._stretch
        return np.sqrt(5 * np.maximum((a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T, 0))

    def _misfit(self) -> tuple[float, Array]:
        """Return the scores' negative log likelihood, and its gradient by `logs`."""
        sites, weights = self._sites, self._weights
        inverse = cho_solve(self._factor, np.eye(len(weights)), check_finite=False)
        by_covariance = (inverse - np.outer(weights, weights)) / 2
        distances, apart = (
            self._distances(sites, sites),
            _apart(sites.shares[:, None], sites.shares),
        )
        by_alike = by_covariance * np.exp(-self._decay * apart)
        smooth = by_alike * self._smooth * _matern(distances)
        luck = by_alike * self._luck * (sites.trials[:, None] == sites.trials)
        by_square = -5 / 6 * by_alike * self._smooth * (1 + distances) * np.exp(-distances)
        x = sites.features * self._stretch
        by_feature = 2 * (by_square.sum(1) @ x**2 - (x * (by_square @ x)).sum(0))
        noise, decay = (
            self._noise * np.trace(by_covariance),
            -self._decay * ((smooth + luck) * apart).sum(),
        )
        slopes = [smooth.sum(), luck.sum(), noise, decay, *np.bincount(self._owners, by_feature)]
        misfit = self._scores @ weights / 2 + np.log(np.diag(self._factor[0])).sum()
        return misfit, np.array(slopes)


def _matern(distances: Array) -> Array:
    return (1 + distances + distances**2 / 3) * np.exp(-distances)


def _progress(shares: Array) -> Array:
    """Map the first rung to 0 and the end to 1, with equal steps between the rungs."""
    return 1 - np.log(shares) / np.log(RUNGS[0])


def _apart(one: Array, other: Array) -> Array:
    return np.abs(_progress(one) - _progress(other)) ** _POWER


def _trend(one: Array, other: Array) -> Array:
    """Return the covariance of a line through all scores, whose level and slope are free."""
    return 1 + 2 * _progress(one) * _progress(other)

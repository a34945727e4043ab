"""The searcher behind `sampler: gp`. A model of scores chooses what to draw and what to continue.

A step takes a new or a paused trial to its next rung. Its value is the trial's expected improvement
on the best forecast, times the share of its variance that the step removes, divided by the step's
seconds. The budget always keeps room to finish the leader.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from ...search_spaces.space import Space
from .estimate import drawn_trainings
from .records import RUNGS, NewTrial, Sweep, TrialRecord
from .score_model import Array, Coordinates, ScoreModel, Sites, seen_scores
from .tuning_policy import must_wait, searched_tuning_keys, tuning_of, tuning_turns

Mask = NDArray[np.bool_]

# Candidates for a new trial: some change keys of the best few trials or of each
# method's best, and some are uniform.
_NEAR, _FAR, _PARENTS = 200, 60, 3
_CHANGED = (0.1, 0.8)  # the least and the most share of a parent's keys
_MOVES = (0.12, 0.48)  # the least and the most spread of a number's move, as a share of its range
_PULL = 12.0  # towards those best few, which weakens with each draw
_REFIT = 1.25  # the growth in scores after which the hyperparameters are fitted again
_MANY_TRIALS = 500  # from which they are fitted on half of the scores, to keep a choice quick
_RIDGE = 0.5  # in the regression of a trial's seconds on its settings
_MARGIN = 1.2  # on the time that a trial needs before a deadline
_MOST_AHEAD = 30  # paused trials that are ahead of one that is stopped for good


class Steps(NamedTuple):
    """The next step of each trial, and then the first step of each candidate for a new one."""

    forecasts: Array  # of the final score
    values: Array
    done: Array  # shares of a trial's budget: before the step, and after it
    after: Array
    seconds: Array  # of a whole training
    candidates: Array  # as rows of `Coordinates`


class Searcher:
    """`known` trials are the defaults and the listed points. `seconds_left` is of a time budget."""

    def __init__(self, space: Space, known: int, seconds_left: Callable[[], float]) -> None:
        self._space, self._known, self._seconds_left = space, known, seconds_left
        self._coordinates = Coordinates(space)
        self._tuning_keys = searched_tuning_keys(space)
        self._is_tuning = np.array(
            [key in self._tuning_keys for key, _ in self._coordinates.columns]
        )
        self._rows: list[Array] = []  # of the trials
        self._fitted = 0, np.zeros(0)  # the number of scores, and the hyperparameters for them

    def choose(self, sweep: Sweep) -> Iterator[NewTrial] | int | None:
        """Choose the next step: a paused trial, or candidates for a new one with the best first."""
        return self._choose(sweep, [trial.paused for trial in sweep.trials])

    def goes_on(self, sweep: Sweep, trial: TrialRecord) -> bool:
        """Say whether a trial that has reached a rung has the best next step."""
        if trial.number < self._known and self._has_time_for_known(sweep, self._seconds_left()):
            return True
        if (unseen := min(self._known, sweep.record.target) - len(sweep.trials)) > 0:
            # All the known points are seen before one is chosen, if one can then still end.
            needed = _MARGIN * trial.whole_seconds * (1 - trial.share + unseen * RUNGS[0])
            return not sweep.best and self._seconds_left() < needed
        return self._choose(sweep, [t.paused or t is trial for t in sweep.trials]) == trial.number

    def is_hopeless(self, sweep: Sweep, trial: TrialRecord) -> bool:
        """Say whether so many paused trials did better by its rung that it needs no checkpoint."""
        ahead = (t for t in sweep.trials if t.paused and t.share >= 0.9 * trial.share)
        score = trial.val_accuracy or 0
        return sum((each.val_accuracy or 0) > score for each in ahead) >= _MOST_AHEAD

    def _has_time_for_known(self, sweep: Sweep, left: float) -> bool:
        """Say whether the known points can all run to their end in half of the workers' time."""
        known = sweep.trials[: self._known]
        usual = statistics.fmean([t.whole_seconds for t in known if t.history] or [0])
        rest = [
            (t.whole_seconds or usual) * (1 - t.share) for t in known if t.state == "unfinished"
        ]
        needed = sum(rest) + usual * (self._known - len(known))
        workers = sum(t.state == "unfinished" and not t.paused for t in sweep.trials)
        return 2 * needed <= left * max(1, workers)

    def _choose(self, sweep: Sweep, is_paused: list[bool]) -> Iterator[NewTrial] | int | None:
        trials, target = sweep.trials, sweep.record.target
        is_held = self._tuning_keys and must_wait(trials, target)
        may_draw = len(trials) < target and not is_held
        if not may_draw and not any(is_paused):
            return None
        steps = self._steps(sweep, np.array(is_paused))
        is_open = np.concatenate([is_paused, np.full(len(steps.candidates), may_draw)])
        fits = self._within_budget(sweep, steps, is_open, self._seconds_left())
        if not fits.any() and not sweep.best and any(is_paused):
            return _best_hope(steps, np.flatnonzero(is_paused), self._seconds_left())
        if not fits.any():  # so the time goes into work that a later launch can finish
            fits = self._within_budget(sweep, steps, is_open, math.inf)
        if not fits.any():
            return None
        ranked = np.flatnonzero(fits)[np.argsort(-steps.values[fits])]
        if ranked[0] < len(trials):
            return int(ranked[0])
        return self._points(sweep, steps.candidates[ranked[ranked >= len(trials)] - len(trials)])

    def _steps(self, sweep: Sweep, is_paused: Mask) -> Steps:
        trials, coordinates = sweep.trials, self._coordinates
        self._rows += [coordinates.row(trial.params) for trial in trials[len(self._rows) :]]
        rows, count = np.array(self._rows), len(trials)
        done, ends = np.array([trial.progress for trial in trials]), np.array([*RUNGS, 1.0])
        after = ends[np.searchsorted(ends[:-1], done, side="right")]
        own = Sites(coordinates.features(rows), after, np.arange(count))
        is_running = np.array([trial.state == "unfinished" for trial in trials]) & ~is_paused
        model = self._model(trials, own, is_running)
        forecast = model.forecast(own)
        ranked = np.argsort(-forecast[0], kind="stable")
        # Before the first score, the listed points lead. They come after the defaults.
        is_blind = not any(trial.history for trial in trials)
        ready = ranked
        if self._tuning_keys and not is_blind:  # or a draw would wait for its parent's fine-tuning
            ready = ranked[[bool(trials[number].history) for number in ranked]]
        parents = (ready[: self._known][::-1] if is_blind else ready)[:_PARENTS]
        leaders = {trials[number].method: number for number in ready[::-1]}
        parents = np.union1d(parents, list(leaders.values()))
        candidates = self._candidates(sweep, rows[parents])
        zeros = np.zeros(len(candidates))
        new = Sites(coordinates.features(candidates), zeros + RUNGS[0], zeros.astype(int) - 1)
        means, doubts, settled = np.hstack([forecast, model.forecast(new)])
        # The leader gains from a step only if that may show another trial to be better.
        gaps = means - means[ranked[0]]
        gaps[ranked[0]] = gaps[ranked[:2][-1]]
        z = gaps / doubts
        gains = doubts * (z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))
        done, after = np.concatenate([done, zeros]), np.concatenate([after, new.shares])
        seconds = _training_seconds(trials, np.vstack([own.features, new.features]))
        values = gains * (settled / doubts) ** 2 / (seconds * np.maximum(after - done, 1e-3))
        # The first draws stay near the best points, and later ones are ever freer to stray. A
        # distance of 1, which is one other word, is always free.
        away = ((new.features[:, None] - own.features[parents]) ** 2).sum(2).min(1)
        values[count:] *= np.exp(-_PULL * np.maximum(away - 1, 0) / max(1, count - self._known + 1))
        return Steps(means, values, done, after, seconds, candidates)

    def _model(self, trials: Sequence[TrialRecord], own: Sites, is_running: Mask) -> ScoreModel:
        owners = self._coordinates.owners
        numbers, shares, scores = seen_scores(trials)
        sites = own.take(numbers).at(shares)
        # By rank, so that a few runs that collapse do not hide the differences between the others.
        scores = ndtri((rankdata(scores) - 0.5) / len(scores))
        made = sum(len(trial.history) for trial in trials)
        if made >= _REFIT * self._fitted[0]:
            some = np.arange(0, len(scores), 1 if len(trials) < _MANY_TRIALS else 2)
            self._fitted = made, ScoreModel.fit(sites.take(some), scores[some], owners).logs
        model = ScoreModel(sites, scores, owners, self._fitted[1])
        # A running trial is taken to score as forecast, so that workers do not all try one idea.
        return model.supposing(own.take(np.flatnonzero(is_running))) if is_running.any() else model

    def _candidates(self, sweep: Sweep, parents: Array) -> Array:
        seed = int(str(self._space.settings.get("seed", 0)))
        random = np.random.default_rng([seed, len(sweep.trials)])
        rows = parents[random.integers(len(parents), size=_NEAR + _FAR)]
        is_far = np.arange(len(rows))[:, None] >= _NEAR
        moves = random.normal(0, random.uniform(*_MOVES, (len(rows), 1)), rows.shape)
        is_drawn = is_far | self._coordinates.is_word
        moved = np.where(is_drawn, random.random(rows.shape), np.clip(rows + moves, 0, 1))
        is_changed = is_far | (
            random.random(rows.shape) < random.uniform(*_CHANGED, (len(rows), 1))
        )
        return np.where(is_changed & (self._is_tuning == self._tunes_anew(sweep)), moved, rows)

    def _tunes_anew(self, sweep: Sweep) -> bool:
        """Say whether the next draw is to try a new fine-tuning, for which there must be time."""
        trials = sweep.trials
        longest = max((t.history[-1].prepare_seconds for t in trials if t.history), default=0)
        is_due = len(trials) in tuning_turns(self._known, sweep.record.target)
        return bool(self._tuning_keys) and is_due and 2 * longest < self._seconds_left()

    def _points(self, sweep: Sweep, rows: Array) -> Iterator[NewTrial]:
        """Turn candidates into points. Those with a new fine-tuning lead, if one is due."""
        points = (NewTrial(*self._coordinates.point(row)) for row in rows)
        if not self._tunes_anew(sweep):
            return points
        keys, fixed = self._tuning_keys, self._space.fixed
        known = {(), *(tuning_of(trial.params, keys) for trial in sweep.trials)}
        return iter(
            sorted(points, key=lambda p: tuning_of(fixed(p.method) | p.point, keys) in known)
        )

    def _within_budget(self, sweep: Sweep, steps: Steps, is_open: Mask, left: float) -> Mask:
        """Narrow the open steps to those whose trial, and the leader, can end in `left` seconds."""
        trials, numbers = sweep.trials, np.arange(len(is_open))
        is_new, overhead = numbers >= len(trials), _overhead(trials)
        step = _MARGIN * steps.seconds * (steps.after - steps.done) + overhead
        rest = _MARGIN * steps.seconds * (1 - steps.done) + overhead
        fits = is_open & (rest <= left)
        if not (waiting := fits & ~is_new).any():
            return fits
        if (known := waiting & (numbers < self._known)).any() and self._has_time_for_known(
            sweep, left
        ):
            return known
        is_running = np.array([t.state == "unfinished" for t in trials]) & ~is_open[~is_new]
        leader = int(np.flatnonzero(waiting)[steps.forecasts[waiting].argmax()])
        fits &= (step + rest[leader] <= left) | (numbers == leader)
        shares = np.where(is_running, steps.after[~is_new], [trial.share for trial in trials])
        spent = shares[self._known :].sum()
        unspent = drawn_trainings(sweep.record.target - self._known) - spent
        if len(trials) == sweep.record.target:
            # The leader ends if it may be the best, and also if no drawn trial has ended.
            ended = [t.number for t in trials if t.state == "complete"]
            has_drawn = max([*ended, *np.flatnonzero(is_running), -1]) >= self._known
            bar = steps.forecasts[ended].max() if ended and has_drawn else -math.inf
            return fits & _last_steps(steps, leader, unspent, bar)
        if unspent * np.median(steps.seconds) > left * (1 + is_running.sum()):
            return fits  # the time runs out before the trials do
        # The trials' share of training is spent as they are drawn, so that later draws learn from
        # it. One whole training is kept for the leader.
        has_earned = drawn_trainings(len(trials) - self._known) - 1 > spent
        preferred = fits & (is_new != has_earned)
        return preferred if preferred.any() else fits


def _best_hope(steps: Steps, paused: NDArray[np.int_], left: float) -> int:
    """Choose a paused trial while none is complete: the best of those that may just end in time."""
    may_end = steps.seconds * (1 - steps.done) <= left
    return int(max(paused, key=lambda number: (may_end[number], steps.forecasts[number])))


def _last_steps(steps: Steps, leader: int, unspent: float, bar: float) -> Mask:
    """Mark the steps that fit in the `unspent` trainings, once all trials have been drawn."""
    rest = 1 - steps.done
    fits = (rest <= unspent) & (steps.after - steps.done + rest[leader] <= unspent)
    fits[leader] = rest[leader] <= unspent + RUNGS[0] or steps.forecasts[leader] > bar
    return fits


def _training_seconds(trials: Sequence[TrialRecord], features: Array) -> Array:
    """Estimate a whole training's seconds at each row of features. The trials' rows come first."""
    if not (timed := [trial for trial in trials if trial.whole_seconds]):
        return np.ones(len(features))
    numbers, logs = [t.number for t in timed], np.log([t.whole_seconds for t in timed])
    centred = features - features[numbers].mean(0)
    x = centred[numbers]
    slopes = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ (logs - logs.mean()))
    estimates = logs.mean() + centred @ slopes
    estimates[numbers] = logs
    return np.exp(estimates)


def _overhead(trials: Sequence[TrialRecord]) -> float:
    """Estimate the seconds that it takes to start a trial, or to resume one."""
    firsts = ((trial.started, trial.history[0]) for trial in trials if trial.history)
    waits = [
        first.time - began - first.train_seconds - first.score_seconds for began, first in firsts
    ]
    return max(0.0, statistics.median_low(waits or [0.0]))

"""Suggesting trials and deciding on their results, from the study's history alone.

A scheduler writes nothing and runs nothing, and this module loads neither Ray nor PyTorch.
"""

import statistics
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, Protocol

import numpy as np
import optuna
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from ...search_spaces.space import Point, Space, distinct_points
from ..training.scores import Evaluation, best_evaluation
from .records import TrialRecord
from .study import (
    NewTrial,
    Study,
    distribution,
    draw,
    draw_value,
    fixing,
    quiet_optuna,
    stored_value,
)
from .tuning_policy import must_wait, searches_tuning, taken_from_best

Decision = Literal["continue", "pause", "stop"]
_RANDOM_STARTUP_TRIALS = 8
_FEWEST_MODELLED = 4  # of a method's trials. Until they have ended, it is drawn at random.
_RUNGS = (1 / 8, 1 / 4, 1 / 2)  # shares of a trial's budget
_CUTOFFS = {"asha": 50, "strict": 75}  # the percentile of a rung's scores that a trial must reach


class Scheduler(Protocol):
    def suggest(self, study: Study) -> NewTrial | int | None:
        """Name the next work: a new trial, the number of a paused one, or None for now.

        A launch ends when this gives None and no trial is running.
        """

    def decide(self, study: Study, trial: TrialRecord) -> Decision:
        """Decide on a trial that has made a new evaluation, and has some of its budget left."""


class DefaultScheduler:
    """Suggests the known points and then a grid or a sampler's draws, and prunes as ASHA does."""

    def __init__(self, space: Space, known_points: list[tuple[str, Point]]) -> None:
        self._space, self._known = space, len(known_points)
        gridded = space.methods if space.sampler == "grid" else {}
        grid = [(method, point) for method in gridded for point in space.grid(method)]
        self._planned = distinct_points(known_points + grid)

    def suggest(self, study: Study) -> NewTrial | None:
        space, number = self._space, len(study.trials)
        if number >= study.record.target:
            return None
        if number < len(self._planned):
            return NewTrial(*self._planned[number])
        # Seeded for each trial: with one seed, a reopened study repeats its start-up points.
        entropy = [int(str(space.settings.get("seed", 0))), number]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        with quiet_optuna(), warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            if searches_tuning(space):
                return self._draw_near_best(study, seed)
            if space.sampler == "random" or number < _RANDOM_STARTUP_TRIALS:
                return draw(_ask(RandomSampler(seed), []), space)
            return _draw_for_next_method(space, study.trials.values(), seed)

    def _draw_near_best(self, study: Study, seed: int) -> NewTrial | None:
        """Draw by one TPE over all trials, since all methods share an encoder's fine-tuning."""
        space, trials, target = self._space, study.trials.values(), study.record.target
        if must_wait(trials, target):
            return None
        choices = taken_from_best(space, trials, len(trials) - len(self._planned), target)
        taken = choices[np.random.default_rng(seed).integers(len(choices))]
        tpe = TPESampler(
            seed=seed, n_startup_trials=_RANDOM_STARTUP_TRIALS, multivariate=True, group=True
        )
        return draw(_ask(fixing(space, taken, tpe), study.optuna_trials()), space)

    def decide(self, study: Study, trial: TrialRecord) -> Decision:
        """Stop a trial that has just reached a rung, and is behind the others that reached it."""
        # The defaults and the listed points run to their end: one that ends well may start slowly.
        if self._space.pruning == "none" or trial.number < self._known:
            return "continue"
        rung = next((r for r, seen in _rungs(trial).items() if len(seen) == len(trial.history)), 0)
        # Only those of the same method and pretrained encoder, since others learn at other speeds.
        scores = [
            best_evaluation(seen).score.accuracy
            for other in study.trials.values()
            if other.number != trial.number
            and (other.method, other.pretrained) == (trial.method, trial.pretrained)
            and (seen := _rungs(other).get(rung))
        ]
        cutoff = np.percentile(scores, _CUTOFFS[self._space.pruning]) if scores else 0
        return "stop" if (trial.val_accuracy or 0) < cutoff else "continue"


def _rungs(trial: TrialRecord) -> dict[float, tuple[Evaluation, ...]]:
    """Map each rung at which a trial was judged to the evaluations that it had made by then."""
    rungs: dict[float, tuple[Evaluation, ...]] = {}
    judged = trial.history[:-1] if trial.state == "complete" else trial.history
    for count, evaluation in enumerate(judged, 1):
        if passed := [rung for rung in _RUNGS if evaluation.episodes >= rung * trial.budget]:
            rungs.setdefault(passed[-1], judged[:count])
    return rungs


def _ask(sampler: BaseSampler, history: Iterable[optuna.trial.FrozenTrial]) -> optuna.Trial:
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(history)
    return study.ask()


def _draw_for_next_method(space: Space, trials: Collection[TrialRecord], seed: int) -> NewTrial:
    """Draw for the method with the fewest trials, by TPE on that method's own trials.

    Over all methods at once, TPE counts every trial of a trailing method as bad, and so searches
    its settings no better than at random.
    """
    counts = Counter(trial.method for trial in trials)
    # A method that searches nothing would only repeat its defaults.
    methods = [method for method in space.methods if space.searched(method)] or space.methods
    method = min(methods, key=counts.__getitem__)
    domains, own = space.searched(method), [trial for trial in trials if trial.method == method]
    complete = [trial for trial in own if trial.state == "complete"]
    # Optuna would rank pruned trials by their episodes, which a budget in images makes unequal.
    history = [
        optuna.create_trial(
            state=TrialState.RUNNING if trial.state == "unfinished" else TrialState.COMPLETE,
            params={key: stored_value(d, trial.params[key]) for key, d in domains.items()},
            distributions={key: distribution(domain) for key, domain in domains.items()},
            value=None if trial.state == "unfinished" else final_score(trial, complete),
        )
        for trial in own
    ]
    tpe = TPESampler(seed=seed, n_startup_trials=_FEWEST_MODELLED, multivariate=True)
    asked = _ask(tpe, history)
    return NewTrial(method, {key: draw_value(asked, key, d) for key, d in domains.items()})


def final_score(trial: TrialRecord, complete: Sequence[TrialRecord]) -> float:
    """Estimate a trial's last score. A pruned one gains what complete ones did after that point."""

    def gain(other: TrialRecord) -> float:
        # Of the evaluations, the nearest in share: rounding parts those of unequal budgets.
        shares = [abs(e.episodes / other.budget - trial.share) for e in other.history]
        early = other.history[: shares.index(min(shares)) + 1]
        return (other.val_accuracy or 0) - max(e.score.accuracy for e in early)

    if trial.state == "failed":
        return 0.0
    further = statistics.median(map(gain, complete)) if trial.state == "pruned" and complete else 0
    return (trial.val_accuracy or 0) + further

"""Suggesting trials and deciding on their results, from the study's history alone.

A scheduler writes nothing and runs nothing, and this module loads neither Ray nor PyTorch.
"""

import math
import statistics
import warnings
from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import chain
from typing import Literal

import numpy as np
import optuna
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from ...search_spaces.space import Point, Space
from ..training.scores import best_evaluation
from .distinct import distinct_points, every_point, identity
from .records import NewTrial, Sweep, TrialRecord
from .searcher import Searcher
from .study import distribution, draw, draw_value, quiet_optuna, stored_value
from .tuning_policy import searched_tuning_keys

Decision = Literal["continue", "pause", "stop"]
RANDOM_STARTUP_TRIALS = 8
_FEWEST_MODELLED = 4  # of a method's trials. Until they have ended, it is drawn at random.
_TPE_TRIES, _TRIES = 3, 30  # for a point that has not run: by TPE, and in all
_CUTOFFS = {"asha": 50, "strict": 75}  # the percentile of a rung's scores that a trial must reach


class Scheduler:
    """Suggests the known points and then a grid or draws, and stops or pauses trials at rungs.

    `seconds_left` gives what is left of a time budget.
    """

    def __init__(
        self,
        space: Space,
        known_points: Sequence[tuple[str, Point]],
        seconds_left: Callable[[], float] = lambda: math.inf,
    ) -> None:
        self._space, self._known = space, len(known_points)
        grid = every_point(space) if space.sampler == "grid" else ()
        self._planned = deque(chain(known_points, grid))
        self._tried: set[Hashable] = set()
        self._counted = 0  # the trials that are in `_tried`
        # TPE would begin a new fine-tuning with nearly every draw.
        is_ours = space.sampler == "gp" or (space.is_modelled and searched_tuning_keys(space))
        self._searcher = Searcher(space, self._known, seconds_left) if is_ours else None

    def suggest(self, sweep: Sweep) -> NewTrial | int | None:
        """Name the next work: a new trial, the number of a paused one, or None for now.

        A sweep ends when this gives None and no trial is running.
        """
        space, trials = self._space, sweep.trials
        self._tried |= {identity(space, t.method, t.params) for t in trials[self._counted :]}
        self._counted, may_begin = len(trials), len(trials) < sweep.record.target
        while self._planned and identity(space, *self._planned[0]) in self._tried:
            self._planned.popleft()
        if may_begin and self._planned:
            return NewTrial(*self._planned.popleft())
        if self._searcher:
            chosen = self._searcher.choose(sweep)
            if not isinstance(chosen, Iterable):
                return chosen
        elif may_begin:
            chosen = (self._stock_draw(trials, attempt) for attempt in range(_TRIES))
        else:
            return None
        untried = distinct_points(space, chain(chosen, every_point(space)), self._tried)
        return next((NewTrial(*each) for each in untried), None)

    def decide(self, sweep: Sweep, trial: TrialRecord) -> Decision:
        """Decide on a trial that has made a new evaluation, and has some of its budget left."""
        pruning = self._space.pruning
        rung = next((r for r, seen in trial.rungs.items() if len(seen) == len(trial.history)), None)
        if pruning == "none" or rung is None:
            return "continue"
        if pruning == "pause" and self._searcher:
            if self._searcher.goes_on(sweep, trial):
                return "continue"
            is_drawn = trial.number >= self._known
            return "stop" if is_drawn and self._searcher.is_hopeless(sweep, trial) else "pause"
        # The defaults and the listed points run to their end: one that ends well may start slowly.
        if trial.number < self._known:
            return "continue"
        # Only those of the same method and pretrained encoder, since others learn at other speeds.
        scores = [
            best_evaluation(seen).score.accuracy
            for other in sweep.trials
            if other.number != trial.number
            and (other.method, other.pretrained) == (trial.method, trial.pretrained)
            and (seen := other.rungs.get(rung))
        ]
        cutoff = np.percentile(scores, _CUTOFFS[pruning]) if scores else 0
        return "stop" if (trial.val_accuracy or 0) < cutoff else "continue"

    def _stock_draw(self, trials: Sequence[TrialRecord], attempt: int) -> NewTrial:
        """Draw with one of Optuna's samplers."""
        space, number = self._space, len(trials)
        # Seeded for each trial: with one seed, a reopened study repeats its start-up points.
        entropy = [int(str(space.settings.get("seed", 0))), number]
        seed = int(np.random.SeedSequence(entropy).generate_state(attempt + 1)[-1])
        with quiet_optuna(), warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            if space.sampler != "tpe" or number < RANDOM_STARTUP_TRIALS or attempt >= _TPE_TRIES:
                return draw(_ask(RandomSampler(seed), []), space)
            return _draw_for_next_method(space, trials, seed)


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

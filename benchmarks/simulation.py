"""One search of recorded curves, in simulated time, by fewsweep's scheduler or by a stock one.

Each point that a searcher asks for is answered by the nearest recorded run that it has not had, and
the searcher is told that run's own settings. Time is counted in full trainings of average cost.
"""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import optuna
from optuna.trial import TrialState

from fewsweep.pipeline.search.records import NewTrial, Sweep, SweepRecord, TrialRecord
from fewsweep.pipeline.search.scheduler import Decision, Scheduler
from fewsweep.pipeline.search.study import draw, fixing
from fewsweep.pipeline.training.scores import Evaluation, Score
from fewsweep.search_spaces.space import Point

from .recorded_curves import Curves

_ROUNDING = 1e-9


@dataclass
class Search(ABC):
    """A search that starts from the run `listed`, and may spend `budget` full trainings."""

    curves: Curves
    listed: int
    seed: int
    workers: int
    budget: float
    now: float = 0.0
    runs: list[int] = field(default_factory=list)  # each trial's
    scored: list[int] = field(default_factory=list)  # how many scores each trial has made
    # The compute at each score, with the trial's best score by then, and whether it was its last.
    events: list[tuple[float, float, bool]] = field(default_factory=list)

    @abstractmethod
    def next_trial(self) -> int | None:
        """Begin or resume a trial, and return its number."""

    @abstractmethod
    def on_score(self, trial: int, score: float, is_last: bool) -> Decision: ...

    def begin(self, run: int) -> int:
        self.runs.append(run)
        self.scored.append(0)
        return len(self.runs) - 1

    @property
    def has_runs_left(self) -> bool:
        return len(self.runs) < len(self.curves.points)

    def play(self) -> Self:
        units, due = [0, *self.curves.units], list[tuple[float, int]]()

        def train(trial: int) -> None:
            done, cost = self.scored[trial], self.curves.costs[self.runs[trial]]
            heapq.heappush(
                due, (self.now + cost * (units[done + 1] - units[done]) / units[-1], trial)
            )

        while True:
            while len(due) < self.workers and (trial := self.next_trial()) is not None:
                train(trial)
            if not due or due[0][0] * self.workers > self.budget + _ROUNDING:
                return self
            self.now, trial = heapq.heappop(due)
            self.scored[trial] += 1
            scores = self.curves.scores[self.runs[trial], : self.scored[trial]]
            is_last = len(scores) == len(self.curves.units)
            self.events.append((self.now * self.workers, scores.max(), is_last))
            if self.on_score(trial, scores[-1], is_last) == "continue" and not is_last:
                train(trial)

    def regret(self, compute: float) -> float:
        """Return how far the best score is below that of the best recorded run.

        A stock searcher does not know its budget, so any of its scores counts. Of fewsweep's, only
        those of complete trials do, once it has one.
        """
        seen = [
            (is_last and isinstance(self, Fewsweep), best)
            for at, best, is_last in self.events
            if at <= compute + _ROUNDING
        ]
        return float(
            self.curves.finals.max() - max(seen, default=(False, self.curves.finals.min()))[1]
        )


class RandomSearch(Search):
    """Uniform draws, each trained to its end."""

    def next_trial(self) -> int | None:
        if not self.runs:
            return self.begin(self.listed)
        unused = np.setdiff1d(range(len(self.curves.points)), self.runs)
        random = np.random.default_rng([self.seed, len(self.runs)])
        return self.begin(int(random.choice(unused))) if self.has_runs_left else None

    def on_score(self, trial: int, score: float, is_last: bool) -> Decision:
        return "continue"


@dataclass
class StockOptuna(Search):
    """Optuna's TPE with its defaults, and its ASHA, which keeps half of the trials at each rung."""

    def __post_init__(self) -> None:
        self._tpe = optuna.samplers.TPESampler(seed=self.seed)
        first = max(1, self.curves.units[-1] // 8)
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=first, reduction_factor=2)
        self._study = optuna.create_study(direction="maximize", pruner=pruner)
        self._trials: list[optuna.Trial] = []

    def next_trial(self) -> int | None:
        if not self.has_runs_left:
            return None
        run, study, space = self.listed, self._study, self.curves.space
        if self.runs:
            study.sampler = self._tpe
            run = self.curves.nearest(draw(asked := study.ask(), space), self.runs)
            study.tell(asked, state=TrialState.FAIL)  # which TPE and ASHA both ignore
        method, point = self.curves.points[run]
        study.sampler = fixing(space, {"method": method} | point, optuna.samplers.RandomSampler(0))
        self._trials.append(study.ask())
        draw(self._trials[-1], space)
        return self.begin(run)

    def on_score(self, trial: int, score: float, is_last: bool) -> Decision:
        own = self._trials[trial]
        own.report(score, self.curves.units[self.scored[trial] - 1])
        if is_last:
            self._study.tell(own, self.curves.finals[self.runs[trial]])
        elif own.should_prune():
            self._study.tell(own, state=TrialState.PRUNED)
            return "stop"
        return "continue"


@dataclass
class Fewsweep(Search):
    """The product's scheduler, which is told its budget as `--time-budget` would tell it."""

    also_listed: Sequence[int] = ()
    trials: int | None = None  # by default, as many as there are runs

    def __post_init__(self) -> None:
        space = self.curves.space.model_copy(update={"settings": {"seed": self.seed}})
        target = self.trials or len(self.curves.points)
        self._record = SweepRecord(
            id="", started=0, space=space, pack="", pack_digest="", target=target
        )
        self._trials: list[TrialRecord] = []
        known = [self.curves.points[run] for run in (self.listed, *self.also_listed)]
        self._scheduler = Scheduler(space, known, lambda: self.budget / self.workers - self.now)

    @property
    def sweep(self) -> Sweep:
        return Sweep(self.curves.name, self._record, tuple(self._trials))

    def next_trial(self) -> int | None:
        suggested = self._scheduler.suggest(self.sweep)
        if isinstance(suggested, NewTrial):
            number = self.begin(
                self.curves.nearest(suggested, self.runs) if self.runs else self.listed
            )
            method, point = self.curves.points[self.runs[number]]
            params: Point = {**point, "method": method, "episodes": self.curves.units[-1]}
            self._trials.append(
                TrialRecord(number=number, params=params, is_default=False, started=self.now)
            )
            return number
        if suggested is not None:
            self._update(suggested, paused=False)
        return suggested

    def on_score(self, trial: int, score: float, is_last: bool) -> Decision:
        unit, run = self.curves.units[self.scored[trial] - 1], self.runs[trial]
        evaluation = Evaluation(
            episodes=unit,
            score=Score(accuracy=score / 100, ci95=0, way=0, shot=0, queries=0, episodes=0),
            train_loss=0,
            train_seconds=self.curves.costs[run] * unit / self.curves.units[-1],
            time=self.now,
            curves={},
        )
        history = (*self._trials[trial].history, evaluation)
        self._update(trial, history=history, state="complete" if is_last else "unfinished")
        decision = "stop" if is_last else self._scheduler.decide(self.sweep, self._trials[trial])
        if not is_last:
            state = "pruned" if decision == "stop" else "unfinished"
            self._update(trial, state=state, paused=decision == "pause")
        return decision

    def _update(self, number: int, **fields: object) -> None:
        self._trials[number] = self._trials[number].model_copy(update=fields)

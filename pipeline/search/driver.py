"""The driver's side of a sweep: handing out trials, and deciding on their reports."""

from collections import deque

from .pruning import Pruner
from .records import Observer, State, TrialRecord
from .sampling import Proposer
from .study import Study
from .worker import Report


class Driver:
    def __init__(self, study: Study, observe: Observer) -> None:
        self._study, self._observe = study, observe
        self._proposer, self._pruner = Proposer(study), Pruner()
        self._running: dict[int, int] = {}
        for trial in study.trials.values():
            self._pruner.replay(trial)
        self._unfinished = deque(t for t in study.trials.values() if t.state == "unfinished")

    def next_trial(self) -> TrialRecord | None:
        """Unfinished trials first, then new ones until the study has enough."""
        if self._unfinished:
            trial = self._unfinished.popleft()
        elif len(self._study.trials) < self._study.record.target:
            trial = self._proposer.propose()
        else:
            return None
        self._running[trial.number] = trial.episodes
        self._changed()
        return trial

    def receive(self, report: Report) -> bool:
        """Record a report, and say whether its trial should go on."""
        number, evaluation = report.number, report.evaluation
        trial = self._study.trials[number]
        self._running[number] = max(report.episodes, trial.episodes)
        if report.failure is not None:
            self._end(number, "failed", report.failure, report.traceback)
        elif evaluation is not None:
            # A resumed trial repeats the evaluations that it made before.
            is_new = evaluation.episodes > trial.episodes
            if is_new:
                trial = self._study.report(number, evaluation)
            if evaluation.episodes >= trial.budget:
                self._end(number, "complete")
            elif is_new and self._should_prune(trial):
                reason = f"behind other {trial.method} trials at {trial.episodes:,} episodes"
                self._end(number, "pruned", reason)
        self._changed()
        return number in self._running

    def _should_prune(self, trial: TrialRecord) -> bool:
        return self._study.record.space.pruning == "asha" and self._pruner.should_stop(trial)

    def _end(
        self, number: int, state: State, reason: str | None = None, traceback: str | None = None
    ) -> None:
        self._study.end(number, state, reason, traceback)
        del self._running[number]

    def _changed(self) -> None:
        self._observe(self._study.snapshot(self._running))

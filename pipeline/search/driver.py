"""The driver's side of a sweep: handing out trials, and deciding on their reports."""

import logging
import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import replace

from ...models.errors import FewsweepError, StorageError
from .ray_tune.messages import TrialReport, WorkerInfo
from .study.optuna_study import Study
from .study.pruning import Pruner
from .study.records import Observer, State, TrialRecord
from .study.sampling import TrialSampler

log = logging.getLogger(__name__)

# Times that a trial's worker may die, on a node that lives on, with no evaluation between.
_MAX_DEATHS = 3
# Failures of one kind that stop a sweep in which nothing has worked.
_MAX_SAME_FAILURES = 4
# Trials in a row that may end in a CUDA error on one node.
_MAX_GPU_ERRORS = 3
_OUT_OF_MEMORY = "Out of memory: Ray kept killing it to save its node. Raise --cpus-per-trial."


class Driver:
    def __init__(self, study: Study, observe: Observer, holder: str = "this process") -> None:
        self._study, self._observe, self._holder = study, observe, holder
        self._sampler = TrialSampler(study)
        self._pruner = Pruner(study.record.space.pruning == "strict")
        self.error: Exception | None = None  # why the launch must stop
        self.assigned: dict[
            int, WorkerInfo | None
        ] = {}  # trials handed out, and where they have started
        self._running: dict[int, int] = {}
        self._stages: dict[int, str] = {}
        self._deaths: dict[int, list[WorkerInfo | None]] = defaultdict(list)
        self._gpu_errors: Counter[str] = Counter()  # in a row, on each node
        self._failed: list[TrialRecord] = []  # in this launch, so that a rerun tries again
        for trial in study.trials.values():
            self._pruner.replay(trial)
        self._queue = deque(n for n, trial in study.trials.items() if trial.state == "unfinished")

    def next_trial(self) -> TrialRecord | None:
        """Unfinished trials first, then new ones until the study has enough."""
        if self.error:
            return None
        if self._queue:
            trial = self._study.trials[self._queue.popleft()]
        elif len(self._study.trials) >= self._study.record.target:
            return None
        elif self._is_failing_throughout():
            return None  # wait to see whether a running trial gets further
        elif self._sampler.must_wait():
            return None
        else:
            trial = self._sampler.propose()
        self.assigned[trial.number] = None
        self._changed()
        return trial

    def on_report(self, report: TrialReport) -> bool:
        """Record a report, and say whether its trial should go on."""
        number, evaluation = report.number, report.evaluation
        trial, start = self._study.trials[number], self.assigned[number]
        self._running[number] = max(report.episodes, trial.episodes)
        self._stages[number] = report.stage
        if report.start is not None:
            self.assigned[number] = report.start
        elif report.node_error is not None:
            self.error = self.error or StorageError(report.node_error)
            self._unassign(number)
        elif report.failure is not None:
            self._end(number, "failed", report.failure, report.traceback)
            if report.is_gpu_error and start:
                self._count_gpu_error(start, report.failure)
        elif evaluation is not None:
            self._gpu_errors.pop(start.node if start else "", None)
            # A resumed trial repeats the evaluations that it made before.
            is_new = evaluation.episodes > trial.episodes
            if is_new:
                trial = self._study.report(number, evaluation)
                self._deaths.pop(number, None)
            if report.is_last or evaluation.episodes >= trial.budget:
                self._end(number, "complete")
            elif is_new and self._should_prune(trial):
                reason = f"behind other {trial.method} trials at {trial.episodes:,} episodes"
                self._end(number, "pruned", reason)
        self._changed()
        return number in self.assigned

    def on_worker_lost(self, number: int, details: str, live_nodes: Collection[str]) -> None:
        """A trial's worker died. The loss of a whole node never counts against the trial."""
        start = self.assigned[number]
        self._deaths[number].append(start)
        # Counted afresh, because Ray may learn of a node's death after that of its workers.
        deaths = [each for each in self._deaths[number] if not each or each.node in live_nodes]
        if sum(each is not None for each in deaths) >= _MAX_DEATHS:
            is_known = "OutOfMemoryError" in details or "low on memory" in details
            reason = "Its worker kept dying, as one does when the node runs out of memory."
            self._end(number, "failed", _OUT_OF_MEMORY if is_known else reason, details)
        else:
            self._unassign(number)
            self._queue.appendleft(number)
            if deaths.count(None) >= _MAX_DEATHS:
                self.error = FewsweepError(f"Workers die before they can start a trial.\n{details}")
            elif start:
                done = self._study.trials[number].episodes
                message = "Trial %d lost its worker on %s. It goes on from episode %s."
                log.warning(message, number, start.host, f"{done:,}")
        self._changed()

    def _count_gpu_error(self, start: WorkerInfo, reason: str) -> None:
        """Stop after a few in a row, or a broken GPU would quickly fail all remaining trials."""
        self._gpu_errors[start.node] += 1
        if self._gpu_errors[start.node] >= _MAX_GPU_ERRORS:
            self.error = FewsweepError(
                f"Trial after trial fails on a GPU of {start.host}. Mend or remove that node, and "
                f"run the same command again. {reason}"
            )

    def _is_failing_throughout(self) -> bool:
        """Whether trials fail in one way, every method included, and none has got further."""
        trials = self._study.trials.values()
        if len(self._failed) < max(_MAX_SAME_FAILURES, len(self._study.record.space.methods)):
            return False
        furthest = max(trial.episodes for trial in self._failed)
        return _are_alike(self._failed) and all(
            trial.state == "failed" or (trial.state == "unfinished" and trial.episodes <= furthest)
            for trial in trials
        )

    def _should_prune(self, trial: TrialRecord) -> bool:
        """Never the defaults, or a listed point: one that ends well may start slowly."""
        is_behind = self._study.record.space.pruning != "none" and self._pruner.should_stop(trial)
        return is_behind and trial.number >= len(self._sampler.known_points)

    def _end(
        self, number: int, state: State, reason: str | None = None, traceback: str | None = None
    ) -> None:
        trial = self._study.end(number, state, reason, traceback)
        if state == "failed":
            self._failed.append(trial)
        self._unassign(number)

    def _unassign(self, number: int) -> None:
        del self.assigned[number]
        self._running.pop(number, None)
        self._stages.pop(number, None)

    def _changed(self) -> None:
        sweep = self._study.snapshot(self._running, self._holder)
        self._observe(replace(sweep, stages={n: text for n, text in self._stages.items() if text}))


def _are_alike(failed: list[TrialRecord]) -> bool:
    """Whether the failures have one reason, apart from numbers such as an episode or a size."""
    return len({re.sub(r"\d[\d,.]*", "", trial.reason or "") for trial in failed}) == 1

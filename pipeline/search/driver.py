"""The driver of a sweep, which records its trials and carries out its scheduler's decisions."""

import logging
import math
import re
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from ...models.errors import FewsweepError
from .jobs import JobSource, TrialJob, TrialReport, WorkerInfo
from .node import NodeRequirements
from .points import known_points, runtime_settings, trial_config, with_defaults
from .records import Observer, State, Timings, TrialRecord
from .scheduler import Decision, Scheduler
from .study import Study
from .tuning_policy import fine_tuned_depths

log = logging.getLogger(__name__)

# Failures of one kind that stop a sweep in which nothing has worked.
_MAX_SAME_FAILURES = 4
# Trials in a row that may end in a CUDA error on one node.
_MAX_GPU_ERRORS = 3


class Driver(JobSource):
    """Hands out a study's trials. `observe` is shown the sweep after each change."""

    def __init__(
        self,
        study: Study,
        observe: Observer,
        holder: str = "this process",
        requirements: NodeRequirements | None = None,  # which only `next_job` needs
        scheduler: Scheduler | None = None,
    ) -> None:
        trials = study.trials.values()
        super().__init__(t.number for t in trials if t.state == "unfinished" and not t.paused)
        self.study, self.observe, self.requirements = study, observe, requirements
        self._holder, space = holder, with_defaults(study.record.space, study.record.defaults)
        self.space, self.known = space, known_points(space)
        self._scheduler = scheduler or Scheduler(space, self.known, self._seconds_left)
        self.deadline: float | None = None  # by time.monotonic
        self.timings: Timings | None = None
        self._latest: dict[int, TrialReport] = {}  # of each running trial
        self._gpu_errors: Counter[str] = Counter()  # in a row, on each node
        self._failed: list[TrialRecord] = []  # in this launch, so that a rerun tries again

    def next_trial(self) -> TrialRecord | None:
        """Hand out a trial that was cut off, or else the one that the scheduler suggests."""
        if self.error:
            return None
        if self._queue:
            trial = self.study.trials[self._queue.popleft()]
        elif self._is_failing_throughout():
            return None  # wait to see whether a running trial gets further
        elif (suggested := self._scheduler.suggest(self.study.snapshot())) is None:
            if not self.assigned:
                self._end_paused()
            return None
        elif isinstance(suggested, int):
            assert self.study.trials[suggested].paused
            trial = self.study.update(suggested, paused=False)
        else:
            trial = self.study.add(suggested, lambda *at: trial_config(self.space, *at).flat())
        self.assigned[trial.number] = None
        self._changed()
        return trial

    def next_job(self) -> TrialJob | None:
        if (trial := self.next_trial()) is None:
            return None
        assert self.requirements
        space = self.study.record.space
        return TrialJob(
            number=trial.number,
            params=trial.params | runtime_settings(space, trial.method),
            code=space.code.get(trial.method),
            encoders=space.encoders,
            fine_tuned_depths=fine_tuned_depths(space),
            requirements=self.requirements,
        )

    def show_plan(self, timings: Timings) -> None:
        self.timings = timings
        self._changed()

    def on_report(self, report: TrialReport) -> bool:
        self._latest[report.number] = report
        goes_on = super().on_report(report)
        self._changed()
        return goes_on

    def on_worker_lost(self, number: int, details: str, live_nodes: Collection[str]) -> None:
        start, done = self.assigned[number], self.study.trials[number].episodes
        super().on_worker_lost(number, details, live_nodes)
        if start and number in self._queue and not self.error:
            message = "Trial %d lost its worker on %s. It goes on from episode %s."
            log.warning(message, number, start.host, f"{done:,}")
        self._changed()

    def _on_result(self, report: TrialReport) -> None:
        number, evaluation = report.number, report.evaluation
        trial, start = self.study.trials[number], self.assigned[number]
        if report.failure is not None:
            self._failed.append(self._end(number, "failed", report.failure, report.traceback))
            if report.is_gpu_error and start:
                self._count_gpu_error(start, report.failure)
        elif evaluation is not None:
            self._gpu_errors.pop(start.node if start else "", None)
            # A resumed trial repeats the evaluations that it made before.
            is_new = evaluation.episodes > trial.episodes
            if is_new:
                trial = self.study.update(number, history=(*trial.history, evaluation))
                self._deaths.pop(number, None)
            if report.is_last or evaluation.episodes >= trial.budget:
                self._end(number, "complete")
            elif is_new:
                self._carry_out(trial, self._scheduler.decide(self.study.snapshot(), trial))

    def _carry_out(self, trial: TrialRecord, decision: Decision) -> None:
        if decision == "stop":
            reason = f"behind other {trial.method} trials at {trial.episodes:,} episodes"
            self._end(trial.number, "pruned", reason)
        elif decision == "pause":
            # It stays unfinished, so it keeps the checkpoint that it saved before this report.
            self.study.update(trial.number, paused=True)
            del self.assigned[trial.number]

    def _end(
        self, number: int, state: State, reason: str | None = None, traceback: str | None = None
    ) -> TrialRecord:
        trial = self.study.update(number, state=state, reason=reason, traceback=traceback)
        del self.assigned[number]
        return trial

    def _end_paused(self) -> None:
        """Count the paused trials as pruned. They stay paused, in case the sweep is extended."""
        for trial in list(self.study.trials.values()):
            if trial.paused and trial.state == "unfinished":
                reason = f"paused at {trial.episodes:,} episodes. More --trials may continue it."
                self.study.update(trial.number, state="pruned", reason=reason)
                self._changed()

    def _seconds_left(self) -> float:
        return math.inf if self.deadline is None else self.deadline - time.monotonic()

    def _count_gpu_error(self, start: WorkerInfo, reason: str) -> None:
        """Stop after a few GPU errors in a row, or a broken GPU would fail all remaining trials."""
        self._gpu_errors[start.node] += 1
        if self._gpu_errors[start.node] >= _MAX_GPU_ERRORS:
            self.error = FewsweepError(
                f"Trial after trial fails on a GPU of {start.host}. Mend or remove that node, and "
                f"run the same command again. {reason}"
            )

    def _is_failing_throughout(self) -> bool:
        """Say whether the trials of every method fail in one way, and none has got further."""
        if len(self._failed) < max(_MAX_SAME_FAILURES, len(self.space.methods)):
            return False
        # Reasons are alike if they differ only in numbers, such as an episode or a size.
        reasons = {re.sub(r"\d[\d,.]*", "", trial.reason or "") for trial in self._failed}
        furthest = max(trial.episodes for trial in self._failed)
        return len(reasons) == 1 and all(
            trial.state == "failed" or (trial.state == "unfinished" and trial.episodes <= furthest)
            for trial in self.study.trials.values()
        )

    def _changed(self) -> None:
        self._latest = {n: report for n, report in self._latest.items() if n in self.assigned}
        latest, trials = self._latest.items(), self.study.trials
        running = {n: max(report.episodes, trials[n].episodes) for n, report in latest}
        stages = {n: report.stage for n, report in latest if report.stage}
        self.observe(
            replace(self.study.snapshot(running, self._holder), stages=stages, timings=self.timings)
        )

"""Jobs and their reports, the pool that hands jobs out, and the executors that run them."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from typing import Literal, Protocol

from pydantic import BaseModel

from ...models.errors import FewsweepError, InputError, StorageError
from ...models.method_code import MethodCode
from ...models.pretrained.identity import PretrainedIdentity
from ...models.settings import Value
from ..training.scores import Evaluation, TestScore
from .node import NodeRequirements

log = logging.getLogger(__name__)

# Times that a job's worker may die, on a node that lives on, with no evaluation between.
_MAX_DEATHS = 3
_KEPT_DYING = "Its worker kept dying, as one does when the node runs out of memory."
_OUT_OF_MEMORY = "Out of memory: Ray kept killing it to save its node. Raise --cpus-per-trial."


class Job(BaseModel):
    number: int  # which its reports carry
    params: dict[str, Value]
    requirements: NodeRequirements
    least_gpus: float = 0  # its share of a card, if it has run out of memory on a smaller one


class TrialJob(Job):
    kind: Literal["trial"] = "trial"
    code: MethodCode | None
    encoders: tuple[PretrainedIdentity, ...] = ()
    fine_tuned_depths: tuple[int, ...] = ()  # of the whole space


class ScoringJob(Job):
    """Scores a complete trial on the test classes of the pack in `requirements`."""

    kind: Literal["scoring"] = "scoring"
    trial: int
    trained_on: str  # a pack's digest


class WorkerInfo(BaseModel):
    node: str  # the executor's id for it
    host: str


class TrialReport(BaseModel):
    number: int
    start: WorkerInfo | None = None
    note: str | None = None  # for the user
    stage: str = ""  # what it is doing before its first episode, in words
    episodes: int = 0
    evaluation: Evaluation | None = None
    is_last: bool = False  # before `episodes` are done, if there are no weights to train
    reading: TestScore | None = None  # which ends a scoring job
    failure: str | None = None  # the trial's fault, which ends the trial
    traceback: str | None = None
    broke_cuda: bool = False  # so that its process can run no other job
    is_gpu_error: bool = False  # it broke CUDA, and the method is not to blame
    node_error: str | None = None  # the node's fault, which stops the sweep but not the trial
    gpu_problem: str | None = None  # why it cannot use the GPU that it was given, which does too
    needs_gpus: float = 0  # it ran out of memory, and must run again with this share of a card


class JobSource(ABC):
    """Hands out numbered jobs, hears how they went, and offers again those that lose a worker."""

    def __init__(self, waiting: Iterable[int]) -> None:
        self.error: Exception | None = None  # why the launch must stop
        self.assigned: dict[int, WorkerInfo | None] = {}  # jobs handed out, and where they run
        self.on_close: Callable[[], None] = lambda: None  # for when it has no more jobs
        self._queue = deque(waiting)
        self._deaths: dict[int, list[WorkerInfo | None]] = defaultdict(list)
        self.least_gpus: dict[int, float] = {}  # of the jobs that have run out of memory

    @abstractmethod
    def next_job(self) -> TrialJob | ScoringJob | None:
        """Hand out a job, or return None if there is none for now."""

    @abstractmethod
    def _on_result(self, report: TrialReport) -> None:
        """Take in a job's progress, its result or its failure, and unassign it if it has ended."""

    def on_report(self, report: TrialReport) -> bool:
        """Record a report, and say whether its job should go on."""
        if report.start:
            self.assigned[report.number] = report.start
        elif report.node_error is not None:
            self.error = self.error or StorageError(report.node_error)
            del self.assigned[report.number]
        elif report.gpu_problem is not None:
            self.error = self.error or InputError(report.gpu_problem)
            del self.assigned[report.number]
        elif report.needs_gpus:
            self.least_gpus[report.number] = report.needs_gpus
            self._queue.appendleft(report.number)
            del self.assigned[report.number]
        else:
            self._on_result(report)
        return report.number in self.assigned

    def on_worker_lost(self, number: int, details: str, live_nodes: Collection[str]) -> None:
        """Offer a dead worker's job again, or fail it. A lost node never counts against it."""
        self._deaths[number].append(self.assigned[number])
        # Counted afresh, because Ray may learn of a node's death after that of its workers.
        deaths = [each for each in self._deaths[number] if not each or each.node in live_nodes]
        if sum(each is not None for each in deaths) >= _MAX_DEATHS:
            is_known = "OutOfMemoryError" in details or "low on memory" in details
            reason = _OUT_OF_MEMORY if is_known else _KEPT_DYING
            self._on_result(TrialReport(number=number, failure=reason, traceback=details))
            return
        del self.assigned[number]
        self._queue.appendleft(number)
        if deaths.count(None) >= _MAX_DEATHS:
            self.error = FewsweepError(f"Workers die before they can start a trial.\n{details}")


class Pool(ExitStack):
    """The jobs of one launch. Several sweeps may share it, and so share the workers.

    It is closed as soon as the executor stops, and before Ray is shut down.
    """

    def __init__(self, *sources: JobSource) -> None:
        super().__init__()
        self.sources, self._keys = dict(enumerate(sources)), itertools.count(len(sources))
        self.failure: Exception | None = None  # that an executor met, and could not raise
        self.said: set[str] = set()  # the workers' notes, each of which is shown once

    def open_next(self) -> JobSource | None:
        """Open another source of jobs. This is asked only when a worker would be idle."""
        return None

    def on_start(self, workers: int) -> None:
        """Hear how many jobs will run at once."""

    @property
    def error(self) -> Exception | None:
        return self.failure or next((s.error for s in self.sources.values() if s.error), None)

    @property
    def assigned(self) -> list[WorkerInfo | None]:
        return [start for source in self.sources.values() for start in source.assigned.values()]

    def next_job(self) -> tuple[int, TrialJob | ScoringJob] | None:
        """Return a job with the key of its source, or None if no job can start now."""
        while not self.error:
            for key, source in list(self.sources.items()):
                if job := source.next_job():
                    job.least_gpus = source.least_gpus.get(job.number, 0)
                    return key, job
                if not source.assigned:
                    self.sources.pop(key).on_close()
            if (opened := self.open_next()) is None:
                break
            self.sources[next(self._keys)] = opened
        return None

    def on_report(self, source: int, report: TrialReport) -> bool:
        """Pass a report to its job's source, and say whether the job should go on."""
        if (note := report.note) and note not in self.said:
            self.said.add(note)
            log.warning("%s", note)
        return self.sources[source].on_report(report)


class Executor(Protocol):
    def workers(self) -> int:
        """Say how many jobs can run at once."""

    def run(self, pool: Pool, should_stop: Callable[[], bool]) -> None:
        """Run the pool's jobs until none is left, or it has an error, or `should_stop` says so."""

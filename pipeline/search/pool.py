"""The work of one launch: a sweep's trials, or those of several that share the workers."""

import itertools
from collections.abc import Callable, Collection
from typing import Protocol

from .ray_tune.messages import ScoringJob, TrialJob, TrialReport, WorkerInfo


class JobSource(Protocol):
    """A sweep's `Driver`, or anything else that hands out jobs and hears how they went."""

    error: Exception | None  # why the launch must stop
    assigned: dict[int, WorkerInfo | None]  # jobs handed out, and where they have started

    def next_job(self) -> TrialJob | ScoringJob | None: ...

    def on_report(self, report: TrialReport) -> bool:
        """Whether the job should go on."""

    def on_worker_lost(self, number: int, details: str, live_nodes: Collection[str]) -> None: ...

    def close(self) -> None:
        """It has no job out, and none to give."""


class Pool:
    """A source is opened only when those before it leave a worker idle, so few are ever open."""

    def __init__(self, open_next: Callable[[], JobSource | None]) -> None:
        self._open_next, self._keys = open_next, itertools.count()
        self._error: Exception | None = None
        self.sources: dict[int, JobSource] = {}

    @property
    def error(self) -> Exception | None:
        return self._error or next((s.error for s in self.sources.values() if s.error), None)

    def fail(self, error: Exception) -> None:
        self._error = self.error or error

    @property
    def assigned(self) -> list[WorkerInfo | None]:
        return [start for source in self.sources.values() for start in source.assigned.values()]

    def next_job(self) -> tuple[int, TrialJob | ScoringJob] | None:
        """With the key of its source."""
        while not self.error:
            for key, source in list(self.sources.items()):
                if job := source.next_job():
                    return key, job
                if not source.assigned:
                    self.sources.pop(key).close()
            if (opened := self._open_next()) is None:
                break
            self.sources[next(self._keys)] = opened
        return None

"""Handing out the readings of the test classes, as jobs of the pool."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence

from ...models.errors import StorageError
from ..search.ray_tune.messages import ScoringJob, TrialReport, WorkerInfo
from ..training.scores import Reading

_MAX_DEATHS = 3


class Scorer:
    def __init__(
        self, jobs: Sequence[ScoringJob], on_end: Callable[[int, Reading | str], None]
    ) -> None:
        """A job's number is its place. `on_end` gets that, and the reading or why there is none."""
        self._jobs, self._queue, self._on_end = jobs, deque(jobs), on_end
        self._deaths: Counter[int] = Counter()
        self.error: Exception | None = None
        self.assigned: dict[int, WorkerInfo | None] = {}

    def next_job(self) -> ScoringJob | None:
        if not self._queue:
            return None
        job = self._queue.popleft()
        self.assigned[job.number] = None
        return job

    def on_report(self, report: TrialReport) -> bool:
        if report.start:
            self.assigned[report.number] = report.start
            return True
        del self.assigned[report.number]
        if report.node_error:
            self.error = StorageError(report.node_error)
        else:
            self._on_end(report.number, report.reading or str(report.failure))
        return False

    def on_worker_lost(self, number: int, details: str, live_nodes: Collection[str]) -> None:
        start = self.assigned.pop(number)
        self._deaths[number] += not start or start.node in live_nodes
        if self._deaths[number] < _MAX_DEATHS:
            self._queue.appendleft(self._jobs[number])
        else:
            self._on_end(number, "Its worker kept dying, as one does when memory runs out.")

    def close(self) -> None:
        """It holds nothing."""

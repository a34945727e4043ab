"""Starting, resuming and extending a comparison, which are one operation."""

import hashlib
import logging
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from ...models.errors import InputError
from ..data.progress import ProgressCallback, no_progress
from ..data.storage import Folder
from ..search.jobs import JobSource, Pool, ScoringJob, TrialReport
from ..search.launch import node_requirements, open_sweep, run_pool
from ..search.lease import Lease, LeaseKeeper, become_driver
from ..search.lookup import SweepLocation, find_sweep
from ..search.node import NodeRequirements
from ..search.records import SweepSpec
from ..search.resources import ClusterOptions
from ..search.study import quiet_optuna
from ..training.scores import TestScore
from ..workspace import COMPARISON, Workspace, plain_name
from .checks import check_cells, require_resumable, require_same_protocol, seconds_left
from .plan import Plan
from .records import Cell, ComparisonRecord, ComparisonState, Design, Progress
from .schedule import DueReading, Schedule
from .stored import comparison_folder, find_record, find_sweeps

log = logging.getLogger(__name__)

_LONGEST_NAME = 64  # of a search, which leaves room for `-seeds-DIGEST`


def run_comparison(
    workspace: Workspace,
    name: str,
    plan: Plan,
    storage: str | None,
    cluster: ClusterOptions,
    observe: Callable[[ComparisonState, Progress], None],
    progress: ProgressCallback,
) -> ComparisonState:
    """Run the searches, final runs and test scores that a comparison still lacks."""
    if before := find_record(workspace, name, storage):
        plan.keep_groups(before)
    record = _next_record(workspace, name, plan.design, before, storage)
    schedule = Schedule(plan, ComparisonState(name, record, find_sweeps(workspace, record)))
    require_resumable(workspace, plan, schedule)
    schedule.settle()
    # Only now are the final runs known, of the searches that are over.
    schedule.add_sweeps(find_sweeps(workspace, schedule.state.record))
    schedule.settle()
    require_same_protocol(schedule.state)
    if not plan.spaces and not schedule.state.remaining:
        log.warning(
            "%r has all of these runs already. To train them again, give a new --name.", name
        )
    costs = check_cells(workspace, plan, schedule, cluster, progress)
    pool = _ComparisonPool(workspace, plan, schedule, cluster)

    def show(state: ComparisonState) -> None:
        state = replace(state, driver=sync.lease.holder)
        sync(state)
        due = ((cell, own) for cell, own in zip(state.cells, costs, strict=True) if own)
        seconds = sum(seconds_left(cell, own, record.trials, record.pruning) for cell, own in due)
        observe(state, Progress(name, record.trials, state.cells, pool.workers, seconds))

    folder = comparison_folder(workspace, name, record.storage)
    begin = partial(_RecordSync, workspace, schedule.state, folder)
    driving = become_driver(f"comparison {name!r}", workspace.comparison(name), folder, begin)
    # Sweeps close in any order, so none of them could put Optuna's verbosity back.
    with quiet_optuna(), driving as sync:
        schedule.observe = show
        try:
            schedule.show()
            if schedule.state.remaining:
                pool.run(sync, progress)
        finally:
            schedule.show()
    return schedule.state


class _RecordSync(LeaseKeeper[ComparisonState]):
    """Writes a comparison's record to its storage and to the workspace."""

    def __init__(
        self, workspace: Workspace, state: ComparisonState, folder: Folder, lease: Lease
    ) -> None:
        super().__init__(folder, lease)
        self._local = comparison_folder(workspace, state.name, None)
        self._saved: ComparisonRecord | None = None
        self.save(state)
        self(state)

    def save(self, state: ComparisonState) -> None:
        if state.record is not self._saved:
            for folder in dict.fromkeys([self.folder, self._local]):
                folder.write({COMPARISON: state.record.model_dump_json().encode()})
            self._saved = state.record


class _ComparisonPool(Pool):
    """A schedule's work as jobs. On exit it closes the sweeps that are still open."""

    def __init__(
        self, workspace: Workspace, plan: Plan, schedule: Schedule, cluster: ClusterOptions
    ) -> None:
        super().__init__()
        self._workspace, self._plan = workspace, plan
        self._schedule, self._cluster = schedule, cluster
        self._keepers: list[LeaseKeeper[Any]] = []  # its own, and those of its sweeps
        self._needs: dict[str, NodeRequirements] = {}  # for each pack
        self.workers: int | None = None

    def run(self, sync: _RecordSync, progress: ProgressCallback) -> None:
        state, workspace, cluster = self._schedule.state, self._workspace, self._cluster
        location = SweepLocation.of(workspace, state.name, state.record.storage)
        for name, entry in state.record.packs.items():
            self._needs[name] = node_requirements(
                workspace, self._plan.packs[name], entry.location, location, sync, cluster, progress
            )
        self._keepers.append(sync)
        jobs = sum(max(c.search.trials, c.final_runs.trials) or c.readings for c in state.cells)
        run_pool(self, cluster, list(self._needs.values()), jobs, self._keepers)

    def on_start(self, workers: int) -> None:
        self.workers = workers
        self._schedule.show()

    def open_next(self) -> JobSource | None:
        if found := self._schedule.next_sweep():
            return self._sweep(*found)
        if not (due := self._schedule.next_readings()):
            return None
        jobs = [self._scoring_job(number, each) for number, each in enumerate(due)]
        return _Scorer(jobs, lambda number, outcome: self._on_reading(due[number], outcome))

    def _on_reading(self, due: DueReading, outcome: TestScore | str) -> None:
        if isinstance(outcome, TestScore):
            digest, name = self._plan.packs[due.pack].manifest.digest, self._schedule.state.name
            self._workspace.note_test_score(digest, f"compare {name}")
        self._schedule.on_reading(due.key, outcome)

    def _sweep(self, cell: Cell, spec: SweepSpec) -> JobSource:
        stack, pack = self.enter_context(ExitStack()), self._plan.packs[cell.pack]
        observe = self._schedule.on_change
        opening = open_sweep(self._workspace, spec, pack, self._cluster, observe, no_progress)
        driver, sync = stack.enter_context(opening)
        self._keepers.append(sync)

        def close() -> None:
            self._keepers.remove(sync)
            stack.close()
            self._schedule.on_close(spec.name)

        driver.on_close = close
        return driver

    def _scoring_job(self, number: int, due: DueReading) -> ScoringJob:
        folder = SweepLocation.of_sweep(self._workspace, due.sweep).folder
        return ScoringJob(
            number=number,
            params=due.sweep.trials[due.trial].params,
            requirements=replace(self._needs[due.pack], folder=str(folder)),
            trial=due.trial,
            trained_on=due.sweep.record.pack_digest,
        )


class _Scorer(JobSource):
    """Hands out test scores as jobs, and gives `on_end` each one's number and score or failure."""

    def __init__(self, jobs: list[ScoringJob], on_end: Callable[[int, TestScore | str], None]):
        super().__init__(range(len(jobs)))
        self._jobs, self._on_end = jobs, on_end

    def next_job(self) -> ScoringJob | None:
        if not self._queue:
            return None
        self.assigned[number := self._queue.popleft()] = None
        return self._jobs[number]

    def _on_result(self, report: TrialReport) -> None:
        del self.assigned[report.number]
        self._on_end(report.number, report.reading or str(report.failure))


def _next_record(
    workspace: Workspace,
    name: str,
    design: Design,
    before: ComparisonRecord | None,
    storage: str | None,
) -> ComparisonRecord:
    """Make this launch's record from the design, and all that earlier launches have done."""
    storage = before.storage if before else SweepLocation.of(workspace, name, storage).storage
    if not before and find_sweep(workspace, name, storage):
        raise InputError(f"{name!r} is a sweep here. Give the comparison another --name.")
    for label, pack in design.packs.items():
        if before and (was := before.packs.get(label, pack)).digest != pack.digest:
            raise InputError(
                f"The comparison {name!r} ran on another pack {label!r} ({was.location}, digest "
                f"{was.digest[:12]}). Put that back, or give the new pack another name in the file."
            )
    record = ComparisonRecord(
        **dict(design),
        id=before.id if before else uuid.uuid4().hex,
        started=before.started if before else time.time(),
        storage=storage,
        searches=before.searches if before else {},
        readings=before.readings if before else {},
    )
    for cell in record.cells:
        if record.key(cell) not in record.searches:
            record.searches[record.key(cell)] = _search_name(workspace, name, record, cell)
    return record


def _search_name(workspace: Workspace, name: str, record: ComparisonRecord, cell: Cell) -> str:
    """Name a search as `paper-birds-1shot-ndpnet`, with a digest if that is too long or taken."""
    number = f"-{cell.place + 1}" if cell.place else ""
    plain = plain_name(f"{name}-{cell.pack}-{cell.shot}shot-{cell.method}{number}")
    found = find_sweep(workspace, plain, record.storage)
    is_taken = plain.lower() in map(str.lower, record.searches.values()) or (
        found and found.record.comparison != name
    )
    if len(plain.encode()) <= _LONGEST_NAME and not is_taken:
        return plain
    digest = hashlib.sha256(f"{name}/{record.key(cell)}".encode()).hexdigest()[:8]
    return f"{plain[: _LONGEST_NAME - 9]}-{digest}"

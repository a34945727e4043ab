"""A schedule's work as sources of jobs: sweeps with their own drivers, and readings."""

from contextlib import ExitStack
from dataclasses import replace

from ..data.progress import no_progress
from ..search.opening import OpenSweep, open_sweep
from ..search.pool import JobSource
from ..search.ray_tune.messages import ScoringJob
from ..search.ray_tune.node_requirements import NodeRequirements
from ..search.ray_tune.options import ClusterOptions
from ..search.ray_tune.resources import TrialResources
from ..search.storage.location import SweepLocation
from ..search.study.spec import SweepSpec
from ..search.sweep_jobs import SweepJobs
from ..workspace import Workspace
from .plan import Plan
from .records import Cell
from .schedule import DueReading, Schedule
from .scorer import Scorer


class Sources(ExitStack):
    """On exit it closes the sweeps that are still open."""

    def __init__(
        self,
        workspace: Workspace,
        plan: Plan,
        schedule: Schedule,
        cluster: ClusterOptions,
        resources: TrialResources,
        requirements: dict[str, NodeRequirements],  # for each pack
    ) -> None:
        super().__init__()
        self._workspace, self._plan, self._schedule = workspace, plan, schedule
        self._cluster, self._resources, self._requirements = cluster, resources, requirements
        self._open: dict[str, OpenSweep] = {}

    @property
    def is_replaced(self) -> bool:
        return any(sweep.sync.is_replaced for sweep in self._open.values())

    def open_next(self) -> JobSource | None:
        if found := self._schedule.next_sweep():
            return self._sweep(*found)
        if not (due := self._schedule.next_readings()):
            return None
        jobs = [self._scoring_job(number, each) for number, each in enumerate(due)]
        return Scorer(jobs, lambda n, outcome: self._schedule.on_reading(due[n].key, outcome))

    def _sweep(self, cell: Cell, spec: SweepSpec) -> SweepJobs:
        stack, pack = self.enter_context(ExitStack()), self._plan.packs[cell.pack]
        observe = self._schedule.on_change
        opening = open_sweep(self._workspace, spec, pack, self._cluster, observe, no_progress)
        self._open[spec.name] = stack.enter_context(opening)

        def close() -> None:
            del self._open[spec.name]
            stack.close()
            self._schedule.on_close(spec.name)

        return SweepJobs(self._open[spec.name], self._resources, close)

    def _scoring_job(self, number: int, due: DueReading) -> ScoringJob:
        folder = SweepLocation.of_sweep(self._workspace, due.sweep).folder
        return ScoringJob(
            number=number,
            params=due.sweep.trials[due.trial].params,
            resources=self._resources,
            requirements=replace(self._requirements[due.pack], folder=str(folder)),
            cache=self._workspace.cache if self._cluster.is_private else None,
            trial=due.trial,
            trained_on=due.sweep.record.pack_digest,
        )

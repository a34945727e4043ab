"""Starting, resuming and extending a comparison, which are one operation."""

import logging
from collections.abc import Callable
from dataclasses import replace

from ..data.progress import ProgressCallback
from ..search.opening import pack_for_workers
from ..search.pool import Pool
from ..search.ray_tune.cluster import connect
from ..search.ray_tune.node_requirements import NodeRequirements, installed_versions
from ..search.ray_tune.options import ClusterOptions
from ..search.signals import StopRequest
from ..search.storage.location import SweepLocation
from ..search.study.optuna_study import quiet_optuna
from ..workspace import Workspace
from .checks import check_cells, require_resumable
from .estimate import seconds_left
from .locking import RecordSync, lock_comparison, next_record
from .lookup import find_sweeps
from .plan import Plan
from .schedule import Schedule
from .state import ComparisonState, Progress

log = logging.getLogger(__name__)


def run_comparison(
    workspace: Workspace,
    name: str,
    plan: Plan,
    storage: str | None,
    cluster: ClusterOptions,
    observe: Callable[[ComparisonState, Progress], None],
    progress: ProgressCallback,
) -> ComparisonState:
    record = next_record(workspace, name, plan.design, storage)
    schedule = Schedule(plan, ComparisonState(name, record, find_sweeps(workspace, record)))
    require_resumable(plan, schedule)
    schedule.settle()
    # Only now are the final runs known, of the searches that are over.
    schedule.add_sweeps(find_sweeps(workspace, schedule.state.record))
    schedule.settle()
    if not plan.spaces and not schedule.state.remaining:
        log.warning(
            "%r has all of these runs already. To train them again, give a new --name.", name
        )
    costs = check_cells(workspace, plan, schedule, cluster, progress)
    workers: int | None = None

    def show(state: ComparisonState) -> None:
        state = replace(state, driver=sync.lease.holder)
        sync(state)
        due = ((cell, own) for cell, own in zip(state.cells, costs, strict=True) if own)
        seconds = sum(seconds_left(cell, own, record.trials, record.pruning) for cell, own in due)
        observe(state, Progress(name, record.trials, state.cells, workers, seconds))

    def on_start(count: int) -> None:
        nonlocal workers
        workers = count
        schedule.show()

    # Sweeps close in any order, so none of them could put Optuna's verbosity back.
    with quiet_optuna(), lock_comparison(workspace, schedule.state) as sync:
        schedule.observe = show
        try:
            schedule.show()
            if schedule.state.remaining:
                requirements = _requirements(
                    workspace, plan, schedule.state, sync, cluster, progress
                )
                with StopRequest(None) as stop:
                    _launch(
                        workspace,
                        plan,
                        schedule,
                        cluster,
                        requirements,
                        on_start,
                        lambda: stop() or sync.is_replaced,
                    )
        finally:
            schedule.show()
    return schedule.state


def _requirements(
    workspace: Workspace,
    plan: Plan,
    state: ComparisonState,
    sync: RecordSync,
    cluster: ClusterOptions,
    progress: ProgressCallback,
) -> dict[str, NodeRequirements]:
    location = SweepLocation.of(workspace, state.name, state.record.storage)
    return {
        name: NodeRequirements(
            installed_versions(),
            str(sync.folder),
            sync.lease.id,
            pack_for_workers(plan.packs[name], entry.location, location, cluster, progress),
            entry.digest,
        )
        for name, entry in state.record.packs.items()
    }


def _launch(
    workspace: Workspace,
    plan: Plan,
    schedule: Schedule,
    cluster: ClusterOptions,
    requirements: dict[str, NodeRequirements],
    on_start: Callable[[int], None],
    should_stop: Callable[[], bool],
) -> None:
    with connect(cluster) as scratch:
        # These import Ray, which `connect` had to configure first.
        from ..search.ray_tune.cluster_probe import ClusterProbe
        from ..search.ray_tune.tuner import run_tuner
        from .sources import Sources

        cells = schedule.state.cells
        jobs = sum(max(c.search.trials, c.final_runs.trials) or c.readings for c in cells)
        probe = ClusterProbe(cluster, list(requirements.values()), jobs, should_stop)
        if should_stop():
            return
        on_start(min(jobs, max(1, probe.workers())))
        with Sources(workspace, plan, schedule, cluster, probe.resources, requirements) as sources:
            pool = Pool(sources.open_next)
            run_tuner(pool, probe, scratch, lambda: should_stop() or sources.is_replaced)

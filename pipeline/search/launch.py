"""Starting, resuming and extending a sweep, which are one operation: bring it to N trials."""

from collections.abc import Callable

from ..data.pack import Pack
from ..data.progress import ProgressCallback, no_progress
from ..workspace import Workspace
from .opening import OpenSweep, check_sweep, open_sweep, store_features
from .pool import Pool
from .ray_tune.cluster import connect
from .ray_tune.options import ClusterOptions
from .signals import StopRequest
from .study.records import Observer, Sweep
from .study.spec import SweepSpec


def run_sweep(
    workspace: Workspace,
    spec: SweepSpec,
    pack: Pack,
    cluster: ClusterOptions,
    observe: Observer,
    deadline: float | None = None,
    progress: ProgressCallback = no_progress,
) -> Sweep:
    """Trials remain if `deadline`, by time.monotonic, came first, or if all of them fail alike."""
    checked = check_sweep(workspace, spec, pack)
    with open_sweep(workspace, checked.spec, pack, cluster, observe, progress) as sweep:
        if sweep.study.snapshot().remaining:
            store_features(checked, pack, cluster, workspace.cache, progress)
            with StopRequest(deadline) as stop:
                _launch(sweep, cluster, lambda: stop() or sweep.sync.is_replaced)
    return sweep.study.snapshot()


def _launch(sweep: OpenSweep, cluster: ClusterOptions, should_stop: Callable[[], bool]) -> None:
    if should_stop():
        return
    with connect(cluster) as scratch:
        # These import Ray, which `connect` had to configure first.
        from .ray_tune.cluster_probe import ClusterProbe

        probe = ClusterProbe(cluster, [sweep.requirements], sweep.study.record.target, should_stop)
        if should_stop():
            return
        from .ray_tune.tuner import run_tuner
        from .sweep_jobs import SweepJobs

        sources = iter([SweepJobs(sweep, probe.resources, on_close=lambda: None)])
        try:
            run_tuner(Pool(lambda: next(sources, None)), probe, scratch, should_stop)
        finally:
            sweep.show(sweep.study.snapshot())  # so that storage and MLflow catch up as Ray stops

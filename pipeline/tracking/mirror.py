"""Mirroring a running sweep in MLflow."""

from ..search.background_writer import BackgroundWriter
from ..search.lease import read_lease
from ..search.lookup import SweepLocation
from ..search.records import Sweep
from ..workspace import Workspace
from .parent_run import ParentRun
from .runs import SweepRuns
from .store import require_supported_stores


class MlflowMirror(BackgroundWriter[Sweep]):
    """A background thread that keeps MLflow up to date with a running sweep."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__("MLflow")
        require_supported_stores()
        self._workspace = workspace
        self._runs: SweepRuns | None = None

    def write(self, sweep: Sweep, last: bool) -> None:
        if not sweep.trials:
            return
        # Unset while it works: after a failure a write may have landed unacknowledged, so the
        # runs are looked up afresh.
        runs, self._runs = self._runs, None
        if runs is None and self._is_replaced(sweep):
            return
        runs = runs or SweepRuns(self._workspace, sweep, is_driver=True)
        runs.write(sweep)
        self.write_parent(runs.parent, sweep, last)
        self._runs = runs

    def write_parent(self, parent: ParentRun, sweep: Sweep, last: bool) -> None:
        """Add to the parent run. The reporting layer overrides this to attach its tables."""

    def _is_replaced(self, sweep: Sweep) -> bool:
        """Whether another driver has taken over. This one would delete that one's runs as stale."""
        lease = read_lease(SweepLocation.of_sweep(self._workspace, sweep).folder)
        return lease is None or lease.id != sweep.record.leases[-1]

"""Mirroring a running sweep in MLflow."""

from ..search.follower import Follower
from ..search.lease import read_lease
from ..search.records import Sweep
from ..search.stored import Home
from ..workspace import Workspace
from .parent import ParentRun
from .runs import SweepRuns


class Mirror(Follower):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__("MLflow")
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
        """For the layer above, which makes tables and figures."""

    def _is_replaced(self, sweep: Sweep) -> bool:
        """A driver that was cut off would take its successor's runs for stale ones."""
        lease = read_lease(Home.of_sweep(self._workspace, sweep).folder)
        return lease is None or lease.id != sweep.record.leases[-1]

"""Mirroring a running sweep in MLflow."""

from ..search.follower import Follower
from ..search.records import Sweep
from ..workspace import Workspace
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
        runs = runs or SweepRuns(self._workspace, sweep, is_driver=True)
        runs.write(sweep)
        self._runs = runs

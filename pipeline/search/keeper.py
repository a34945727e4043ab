"""A driver's upkeep of storage: the lease, the copy of the study, and old checkpoints."""

from pathlib import Path

from ..workspace import STUDY, TRIALS
from .follower import Follower
from .lease import Lease, is_ours
from .records import Sweep
from .stored import Home
from .study_file import study_bytes


class Keeper(Follower):
    def __init__(self, home: Home, study: Path, lease: Lease) -> None:
        super().__init__(f"The sweep's folder in {home.root}")
        self.home, self.lease, self._study = home, lease, study
        self.is_replaced = False  # by another driver, after the lease lapsed
        self._saved: Sweep | None = None

    def begin(self, sweep: Sweep) -> None:
        """Before any trial runs."""
        if self.home.storage:
            self.home.folder.write({"space.yaml": sweep.record.space_yaml().encode()})
        self.home.folder.remove_partials()
        self._save(sweep)
        # A lost driver may have begun trials that its last copy of the study does not have.
        self._remove_checkpoints(sweep, spare_later=False)
        self(sweep)

    def write(self, sweep: Sweep, last: bool) -> None:
        try:
            if self._saved is None or self._saved.trials != sweep.trials:
                if self._holds_lease():
                    self._save(sweep)
                # Only now, so that no copy of the study counts on a checkpoint that is gone.
                if self._holds_lease():
                    self._remove_checkpoints(sweep, spare_later=True)
        finally:
            if self._holds_lease():
                self.lease.write(self.home.folder, sweep.running, released=last)

    def _holds_lease(self) -> bool:
        """Asked before each write, since the one before may have stalled for long."""
        self.is_replaced = self.is_replaced or not is_ours(self.home.folder, self.lease.id)
        return not self.is_replaced

    def _save(self, sweep: Sweep) -> None:
        if self.home.storage:
            self.home.folder.write({STUDY: study_bytes(self._study)})
        self._saved = sweep

    def _remove_checkpoints(self, sweep: Sweep, spare_later: bool) -> None:
        folder, kept = self.home.folder / TRIALS, sweep.checkpointed
        for name in filter(str.isdecimal, folder.names()):
            if int(name) not in kept and not (spare_later and int(name) >= len(sweep.trials)):
                folder.remove(name)

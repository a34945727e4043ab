"""Syncing storage with a sweep: renewing the lease, copying the study, deleting checkpoints."""

from pathlib import Path

from ...workspace import STUDY, TRIALS
from ..background_writer import BackgroundWriter
from ..study.records import Sweep
from ..study.sqlite_file import study_bytes
from .lease import Lease, holds_lease
from .location import SweepLocation


class StorageSync(BackgroundWriter[Sweep]):
    def __init__(self, location: SweepLocation, study: Path, lease: Lease) -> None:
        super().__init__(f"The sweep's folder in {location.root}")
        self.location, self.lease, self._study = location, lease, study
        self.is_replaced = False  # by another driver, after the lease lapsed
        self._saved: Sweep | None = None

    def begin(self, sweep: Sweep) -> None:
        """Save the study and clear away stale files, before any trial runs."""
        if self.location.storage:
            self.location.folder.write({"space.yaml": sweep.record.space_yaml().encode()})
        self.location.folder.remove_partials()
        self._save(sweep)
        # A lost driver may have begun trials that its last copy of the study does not have.
        self._remove_checkpoints(sweep, keep_newer=False)
        self(sweep)

    def write(self, sweep: Sweep, last: bool) -> None:
        try:
            if self._saved is None or self._saved.trials != sweep.trials:
                if self._holds_lease():
                    self._save(sweep)
                # Only now, so that no copy of the study counts on a checkpoint that is gone.
                if self._holds_lease():
                    self._remove_checkpoints(sweep, keep_newer=True)
        finally:
            if self._holds_lease():
                self.lease.write(self.location.folder, sweep.running, released=last)

    def _holds_lease(self) -> bool:
        """Checked before each write, since the lease may have lapsed during a stalled one."""
        self.is_replaced = self.is_replaced or not holds_lease(self.location.folder, self.lease.id)
        return not self.is_replaced

    def _save(self, sweep: Sweep) -> None:
        if self.location.storage:
            self.location.folder.write({STUDY: study_bytes(self._study)})
        self._saved = sweep

    def _remove_checkpoints(self, sweep: Sweep, keep_newer: bool) -> None:
        folder, to_keep = self.location.folder / TRIALS, sweep.checkpointed
        for name in filter(str.isdecimal, folder.names()):
            if int(name) not in to_keep and not (keep_newer and int(name) >= len(sweep.trials)):
                folder.remove(name)

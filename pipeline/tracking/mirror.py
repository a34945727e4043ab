"""Mirroring a running sweep from a thread, so that a slow or absent MLflow costs no training."""

import logging
import threading
from types import TracebackType
from typing import Self

from ..search.records import Sweep
from ..workspace import Workspace
from .runs import SweepRuns

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 2.0


class Mirror:
    """Call it with the sweep after each change. On exit it writes the last one."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._latest: Sweep | None = None
        self._runs: SweepRuns | None = None
        self._failing = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __call__(self, sweep: Sweep) -> None:
        self._latest = sweep

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._closing.set()
        self._thread.join()
        self._write()
        if self._failing:
            log.warning("MLflow is behind. Run the same command again to bring it up to date.")

    def _follow(self) -> None:
        while not self._closing.wait(_PERIOD_SECONDS):
            self._write()

    def _write(self) -> None:
        if (sweep := self._latest) is None:
            return
        try:
            self._runs = self._runs or SweepRuns(self._workspace, sweep)
            self._runs.write(sweep)
        except Exception as error:
            if not self._failing:
                log.warning("Cannot write to MLflow; the sweep goes on without it. %s", error)
            # A write may have landed unacknowledged, so look the runs up afresh.
            self._runs, self._failing = None, True
        else:
            self._failing = False

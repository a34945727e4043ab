"""Writing a sweep's state to a server from a thread, so that an outage stalls no training."""

import logging
import threading
from abc import ABC, abstractmethod
from typing import Generic, Protocol, Self, TypeVar

from ...models.errors import mlflow_refusal
from .signals import WRITER_THREAD

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 2.0
# How long the last write may hold up a sweep that was told to stop, and one that is done.
_FINAL_WRITE_SECONDS = {"stopped": 4.0, "done": 120.0}


class _HasWorkLeft(Protocol):
    @property
    def remaining(self) -> int: ...


Written = TypeVar("Written", bound=_HasWorkLeft)


class BackgroundWriter(ABC, Generic[Written]):
    """Writes the latest sweep or comparison that it was called with, and the last one on exit."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._latest: Written | None = None
        self._failing = False
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=self._write_until_closed, name=WRITER_THREAD, daemon=True
        )

    @abstractmethod
    def write(self, state: Written, /, last: bool) -> None:
        """Write the latest state. If this raises, it is called again later."""

    def __call__(self, state: Written) -> None:
        self._latest = state

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._closing.set()
        done = self._latest is not None and not self._latest.remaining and error is None
        self._thread.join(_FINAL_WRITE_SECONDS["done" if done else "stopped"])
        if self.is_behind:
            log.warning("%s is behind. The same command brings it up to date.", self._what)

    @property
    def is_behind(self) -> bool:
        """Say whether the last write failed or has not ended. Ask this only after closing."""
        return self._failing or self._thread.is_alive()

    def _write_until_closed(self) -> None:
        while not self._closing.wait(_PERIOD_SECONDS):
            self._try(last=False)
        self._try(last=True)

    def _try(self, last: bool) -> None:
        if self._latest is None:
            return
        try:
            self.write(self._latest, last)
        except Exception as error:
            if not self._failing:
                # The rest may be a page of SQL.
                cause = mlflow_refusal(error) or str(error).partition("\n")[0]
                log.warning("%s cannot be written; the sweep goes on. %s", self._what, cause)
            self._failing = True
        else:
            if self._failing:
                log.warning("%s has caught up.", self._what)
            self._failing = False

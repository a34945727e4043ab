"""Ending a sweep early and cleanly: on a signal, or when its time is spent."""

import os
import signal
import sys
import threading
import time
from types import FrameType, TracebackType
from typing import Self

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
FOLLOWER = "fewsweep-follower"  # the name of threads that write to servers


class Interrupted(BaseException):
    """A signal stopped the work."""

    def __init__(self, signal_number: int, message: str = "Interrupted.") -> None:
        super().__init__(message)
        self.signal_number = signal_number


class StopRequest:
    """While open, a signal asks for a stop. It is raised as `Interrupted` on closing."""

    def __init__(self, deadline: float | None) -> None:
        self._signal_number: int | None = None
        self._deadline = deadline  # by time.monotonic

    def __enter__(self) -> Self:
        # One that is ignored, as SIGHUP is under nohup, stays so.
        heeded = [number for number in SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
        self._handlers = {number: signal.signal(number, self._note) for number in heeded}
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        # Whatever else went wrong: a signal to the whole group also hits Ray as it starts.
        if self._signal_number is not None:
            raise Interrupted(self._signal_number)

    def __call__(self) -> bool:
        late = self._deadline is not None and time.monotonic() > self._deadline
        return late or self._signal_number is not None

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._signal_number = number


def exit_if_stuck(status: int) -> None:
    """Python's own exit would wait in pyarrow for a request that a silent server never answers."""
    if any(thread.name == FOLLOWER for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

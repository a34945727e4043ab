"""Ending a sweep early and cleanly: on a signal, or when its time is spent."""

import os
import signal
import sys
import threading
import time
from types import FrameType
from typing import Self

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
WRITER_THREAD = "fewsweep-writer"  # the name of threads that write to servers


class Interrupted(BaseException):
    """A signal stopped the work."""

    def __init__(self, signal_number: int, message: str = "Interrupted.") -> None:
        super().__init__(message)
        self.signal_number = signal_number


def _heeded_signals() -> list[signal.Signals]:
    """List the signals to handle. One that is ignored, as SIGHUP is under nohup, stays so."""
    return [number for number in SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]


def raise_on_signals() -> None:
    """Have SIGINT, SIGTERM and SIGHUP raise `Interrupted` in this process."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        raise Interrupted(number)

    for number in _heeded_signals():
        signal.signal(number, interrupt)


class StopRequest:
    """Says when a launch must stop. A signal that came is raised as `Interrupted` on closing."""

    def __init__(self, deadline: float | None) -> None:
        self._signal_number: int | None = None
        self._deadline = deadline  # by time.monotonic

    def __enter__(self) -> Self:
        self._handlers = {number: signal.signal(number, self._note) for number in _heeded_signals()}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        # This replaces any other error, since a signal to the whole group also breaks Ray's start.
        if self._signal_number is not None:
            raise Interrupted(self._signal_number)

    def __call__(self) -> bool:
        late = self._deadline is not None and time.monotonic() > self._deadline
        return late or self._signal_number is not None

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._signal_number = number


def exit_if_stuck(status: int) -> None:
    """Exit at once if a background write is stalled, which Python's own exit would wait for."""
    if any(thread.name == WRITER_THREAD for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

"""Ending a sweep early and cleanly: on a signal, or when its time is spent."""

import signal
import time
from types import FrameType, TracebackType
from typing import Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    """A signal stopped the work. The message says how to go on."""

    def __init__(self, signal_number: int, message: str = "Interrupted.") -> None:
        super().__init__(message)
        self.signal_number = signal_number


class StopRequest:
    """While open, Ctrl-C and SIGTERM ask for a stop instead of forcing one."""

    def __init__(self, seconds: float | None) -> None:
        self.signal_number: int | None = None
        self._deadline = None if seconds is None else time.monotonic() + seconds

    def __enter__(self) -> Self:
        self._handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        self.listen()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def __call__(self) -> bool:
        late = self._deadline is not None and time.monotonic() > self._deadline
        return late or self.signal_number is not None

    def listen(self) -> None:
        for number in _SIGNALS:
            signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.signal_number = number

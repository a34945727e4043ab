"""Running a sweep's driver in a child process, for a caller whose own process is not ours.

A driver sets environment variables, handles signals, starts Ray and ends Ray's processes. In a
child, none of that touches the caller. The child sends back its progress, its notes and its result.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn, TypeVar

from ...models.errors import FewsweepError
from ..data.progress import ProgressCallback
from ..environment import dedicated_process
from .records import Sweep, TrialRecord
from .signals import Interrupted, raise_on_signals

Shown = TypeVar("Shown")
Outcome = TypeVar("Outcome")
Work = Callable[[Callable[[Shown], None], ProgressCallback], Outcome]
_STOP_SECONDS = 30.0  # that a driver has to stop in, before it is killed
_PARENT_CHECK_SECONDS = 0.25


def run_in_driver_process(
    work: Work[Shown, Outcome], observe: Callable[[Shown], None], progress: ProgressCallback
) -> Outcome:
    """Run `work`, which must be picklable, in a child. However this ends, the child has ended."""
    ours, theirs = Pipe()
    # The caller's import path, so that the child finds the same fewsweep and libraries.
    paths = [path for path in sys.path if path and isinstance(path, str)]
    with ours:
        with theirs:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(os.getpid())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # an interrupt reaches it only through the caller
            )
        try:
            ours.send(work)
            return _receive(ours, observe, progress)
        except (EOFError, ConnectionError):
            raise FewsweepError(
                f"The sweep's driver died, with status {child.wait()}. The same call resumes it."
            ) from None
        finally:
            ours.close()  # or the child could wait for ever to send
            _stop(child)


def _receive(
    connection: Connection, observe: Callable[[Any], None], progress: ProgressCallback
) -> Any:
    trials: dict[int, TrialRecord] = {}
    while True:
        match connection.recv():
            case "sweep", sweep:
                trials |= {trial.number: trial for trial in sweep.trials}
                observe(replace(sweep, trials=tuple(trials.values())))
            case "state", state:
                observe(state)
            case "progress", stage, done, total:
                progress(stage, done, total)
            case "note", logger, level, message:
                logging.getLogger(logger).log(level, "%s", message)
            case "error", error:
                raise error
            case "result", outcome:
                return outcome


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """Ask the child to stop, so that it saves the study and releases the lease. Then kill it."""
    try:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_STOP_SECONDS)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


class _Sender(logging.Handler):
    """The child's end of the pipe. Background writers log through it from their own threads."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection, self._sending = connection, threading.Lock()
        self._sent: tuple[TrialRecord, ...] = ()

    def send(self, *message: Any) -> None:
        with self._sending, suppress(OSError):  # the caller has gone, and the driver is stopping
            self._connection.send(message)

    def observe(self, state: object) -> None:
        """Send a state. Of a sweep's trials, which may be thousands, only the changed ones go."""
        if not isinstance(state, Sweep):
            self.send("state", state)
            return
        changed = (now for now, was in zip_longest(state.trials, self._sent) if now is not was)
        self.send("sweep", replace(state, trials=tuple(changed)))
        self._sent = state.trials

    def progress(self, stage: str, done: int, total: int) -> None:
        self.send("progress", stage, done, total)

    def emit(self, record: logging.LogRecord) -> None:
        self.send("note", record.name, record.levelno, record.getMessage())


def _stop_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


def _main(descriptor: int, parent: int) -> NoReturn:
    os.set_inheritable(descriptor, False)  # or Ray's processes would hold the pipe open
    connection = Connection(descriptor)
    sender, log = _Sender(connection), logging.getLogger("fewsweep")
    log.handlers, log.propagate = [sender], False
    threading.Thread(target=_stop_when_orphaned, args=[parent], daemon=True).start()
    try:
        raise_on_signals()
        with dedicated_process():
            sender.send("result", connection.recv()(sender.observe, sender.progress))
    except Interrupted as stop:
        name = signal.Signals(stop.signal_number).name
        sender.send("error", FewsweepError(f"{name} stopped the sweep. The same call resumes it."))
    except (FewsweepError, OSError) as error:
        sender.send("error", error)
    except Exception:  # which may not be picklable
        sender.send("error", RuntimeError(f"The sweep's driver failed.\n{traceback.format_exc()}"))
    finally:
        # Python's own exit would wait for a background writer that a silent server has stalled.
        os._exit(0)


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))

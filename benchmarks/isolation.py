"""Running each measurement in a new process, so that none inherits another's settings or memory."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from . import ROOT

T = TypeVar("T")


class Failed(Exception):
    """With what the process printed."""

    @property
    def reason(self) -> str:
        """The last line that names an error. CUDA's advice may follow it."""
        lines = str(self).splitlines() or [""]
        return next((line for line in reversed(lines) if "Error" in line), lines[-1])


class Stopped(Exception):
    """Time is up."""


def isolated(is_up: Callable[[], bool], function: Callable[..., T], *arguments: Any) -> T:
    if is_up():
        raise Stopped
    with tempfile.TemporaryDirectory() as scratch:
        call, output = Path(scratch, "call"), Path(scratch, "output")
        call.write_bytes(pickle.dumps((function, arguments)))
        with output.open("wb") as file:
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, call],
                cwd=ROOT,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        try:
            while process.poll() is None:
                if is_up():
                    raise Stopped
                time.sleep(0.2)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any workers that it left
            process.wait()
        if process.returncode:
            text = output.read_text(errors="replace").strip()
            raise Failed(text or f"It ended with status {process.returncode}.")
        return pickle.loads(call.read_bytes())


if __name__ == "__main__":
    path = Path(sys.argv[1])
    work, given = pickle.loads(path.read_bytes())
    path.write_bytes(pickle.dumps(work(*given)))

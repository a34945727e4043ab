"""Programs in processes of their own, whose descendants can all be found."""

import itertools
import json
import os
import re
import site
import socket
import subprocess
import sys
import time
import uuid
import venv
from contextlib import suppress
from pathlib import Path

import psutil

started = []  # conftest.py ends what a test leaves


def until(condition, seconds=180, describe=lambda: ""):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.05)
    return result


# Above the ports of Ray's workers and below those that the system hands out, so that nothing takes
# one before its server starts, or while it is down. Each test process has its own.
_FIRST_PORT = 20_000 + 500 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 24)
_ports = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 500))


def free_port():
    for port in itertools.islice(_ports, 500):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("Every port of this test process is taken.")


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def environment_without(root, absent):
    """The `bin` of a new environment, which links to every installed package but those."""
    venv.create(root, symlinks=True)
    (packages,) = root.glob("lib/python*/site-packages")
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if not {*re.split(r"[-._]+", entry.name.lower())} & {*absent}:
            (packages / entry.name).symlink_to(entry)
    return root / "bin"


class Program:
    def __init__(self, *words, cwd, env=None):
        self.mark = uuid.uuid4().hex
        self.home = Path(cwd) / f"home-{self.mark}"
        self.home.mkdir(parents=True)
        self._out, self._err = (Path(cwd) / f"{self.mark}.{kind}" for kind in ("out", "err"))
        # Without our own switches, so that the product has to set them.
        ours = (
            "RAY_",
            "MLFLOW_",
            "ORT_",
            "FEWSWEEP_WORKSPACE",
            "FEWSWEEP_CACHE",
            "XDG_",
            "HF_HUB_DISABLE_",
        )
        full = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        full |= {"HOME": str(self.home), "TEST_MARK": self.mark, "SPT_NOENV": "1", **(env or {})}
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, words)), cwd=cwd, env=full, stdout=out, stderr=err, process_group=0
            )
        started.append(self)

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def wait_until(self, condition):
        def holds():
            has_ended = self.process.poll() is not None
            result = condition()  # once, since it may hold only for a moment
            assert result or not has_ended, self.err
            return result

        until(holds, describe=lambda: self.err)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.out + self.err)

    def finish(self, code=0, seconds=300):
        assert self.process.wait(seconds) == code, self.err
        return self

    def kill(self):
        """With all that it started, as when a machine loses power."""
        while left := self.processes():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


class Command(Program):
    """The installed `fewsweep`. `under` is a program that runs it."""

    def __init__(self, *arguments, under=(), **where):
        super().__init__(*under, Path(sys.executable).with_name("fewsweep"), *arguments, **where)

    def json(self):
        return json.loads(self.out)

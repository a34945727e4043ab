import math
import os
import signal
import time
from types import SimpleNamespace

import pytest

from fewsweep.pipeline.search import signals
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.workspace import Workspace
from helpers import TINY, sets
from processes import Command
from sweeps import HERE, assert_accounted_for, scripted, trial_runs

pytestmark = pytest.mark.slow

LIMIT = 15


def test_stopping_resuming_and_extending(cli, pack, tmp_path, request, monkeypatch):
    hold = tmp_path / "hold"
    hold.touch()
    # In mid-step, which is the slowest moment to stop in.
    space = scripted(tmp_path, f"while step == 2 and os.path.exists({str(hold)!r}): time.sleep(.1)")
    arguments = ["sweep", space, "--pack", pack.folder, "--name", "s", "--json", *sets(**TINY)]

    def assert_stopped(command, code, seconds):
        assert command.finish(code, seconds).processes() == []
        assert "same command again to resume" in command.err
        assert "Traceback" not in command.err

    began = time.monotonic()
    first = Command(*arguments, "--trials", 3, cwd=tmp_path)
    first.wait_for("trial 0: 1 episodes")
    start_up = time.monotonic() - began
    assert "It is running, in process" in cli("status", "s").out
    assert f"already running, in process {first.process.pid}" in cli(*arguments).err
    first.wait_until(lambda: cli("status", "s", "--json").json()["trials"][0]["running"])
    os.killpg(first.process.pid, signal.SIGINT)  # as a terminal sends it
    assert_stopped(first, 128 + signal.SIGINT, LIMIT)
    assert "fewsweep sweep --name s" in cli("status", "s").out

    starting = Command(*arguments, "--trials", 3, cwd=tmp_path)
    starting.wait_until(lambda: len(starting.processes()) > 2)
    starting.process.terminate()
    # Ray's start is not cut short, and other tests slow it.
    assert_stopped(starting, 128 + signal.SIGTERM, start_up + LIMIT)

    hold.unlink()
    request.getfixturevalue("in_process")

    def clock():
        """The time is up once the first trial has made four evaluations."""
        return math.inf if read_sweep(Workspace(HERE), "s").trials[0].episodes >= 4 else 0

    with monkeypatch.context() as patch:
        patch.setattr(signals, "time", SimpleNamespace(monotonic=clock))
        timed = cli(*arguments, "--trials", 3, "--time-budget", "1h")
    assert timed.code == 0 and "same command again to resume" in timed.err
    assert "trial 0: 1 episodes" not in timed.err
    assert timed.json()["trials"][0]["episodes_trained"] == 4
    assert {trial["state"] for trial in timed.json()["trials"]} == {"unfinished"}
    assert {run.info.status for run in trial_runs(HERE, "s")[1]} == {"KILLED"}

    assert cli(*arguments, "--trials", 3).code == 0
    before = assert_accounted_for(HERE, "s", 3)

    more = ["sweep", "--name", "s", "--trials", 5, "--workspace", HERE.resolve()]
    with monkeypatch.context() as patch:
        patch.chdir(pack.folder.parent)
        assert cli(*more).code == 0
    after = assert_accounted_for(HERE, "s", 5)
    assert after.trials[:3] == before.trials
    assert len({trial.params["lr"] for trial in after.trials}) == 5

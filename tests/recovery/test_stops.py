import os
import signal
import time

from helpers import TINY, sets
from processes import Command
from sweeps import HERE, assert_accounted_for, scripted, trial_runs

LIMIT = 15


def test_stopping_resuming_and_extending(cli, pack, tmp_path):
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

    timed = Command(*arguments, "--trials", 3, "--time-budget", f"{start_up:.0f}s", cwd=tmp_path)
    assert_stopped(timed, 0, 2 * start_up + LIMIT)
    assert {trial["state"] for trial in timed.json()["trials"]} == {"unfinished"}
    assert {run.info.status for run in trial_runs(HERE, "s")[1]} == {"KILLED"}

    hold.unlink()
    resumed = Command(*arguments, "--trials", 3, cwd=tmp_path).finish()
    assert "trial 0: 1 episodes" not in resumed.err
    before = assert_accounted_for(HERE, "s", 3)

    more = ["sweep", "--name", "s", "--trials", 5, "--workspace", HERE.resolve()]
    Command(*more, cwd=tmp_path / "elsewhere").finish()
    after = assert_accounted_for(HERE, "s", 5)
    assert after.trials[:3] == before.trials
    assert len({trial.params["lr"] for trial in after.trials}) == 5

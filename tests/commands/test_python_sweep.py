"""A sweep that is started from a user's program."""

import json
import sys

import psutil
import pytest

import fewsweep
from helpers import TINY
from processes import Program, free_port, until
from sweeps import HERE, assert_accounted_for, scripted

pytestmark = pytest.mark.slow

# With no `if __name__ == "__main__"`, and with a private Ray that is kept off the network.
CALLER = """
import json, os, signal, subprocess, sys, tempfile, threading
from unittest.mock import patch

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "c0ffee" * 8}
import fewsweep, ray
from ray._private.node import Node

scratch = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
with patch.object(Node, "start_api_server"):
    ray.init("local", num_cpus=1, include_dashboard=False, _temp_dir=scratch.name)

@ray.remote
class Counter:
    count = 0

    def add(self):
        self.count += 1
        return self.count

counter = Counter.remote()
ray.get(counter.add.remote())
signal.signal(signal.SIGTERM, print)
children = [subprocess.Popen(["sleep", "600"])]
threading.Timer(8, lambda: children.append(subprocess.Popen(["sleep", "600"]))).start()

def state():
    return dict(os.environ), list(map(signal.getsignal, signal.valid_signals())), os.getcwd()

before, settings = state(), json.loads(sys.argv[2]) | {"k": [1, 3]}
sweep = fewsweep.sweep("ndpnet", pack=sys.argv[1], name="s", trials=2, settings=settings)
assert state() == before
assert [child.poll() for child in children] == [None, None]
assert ray.get(counter.add.remote()) == 2
print(json.dumps(sweep.to_dict()))
"""

ABANDONING = """
import fewsweep, json, sys
fewsweep.sweep(sys.argv[1], pack=sys.argv[2], name="s", trials=1, settings=json.loads(sys.argv[3]))
"""


def drivers(processes):
    return [
        each for each in processes if "fewsweep.pipeline.search.driver_process" in each.cmdline()
    ]


def test_it_leaves_the_callers_process_and_ray_alone(cli, pack, tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    caller = Program(sys.executable, "caller.py", pack.folder, json.dumps(TINY), cwd=tmp_path)
    printed = json.loads(caller.finish().out.splitlines()[-1])
    assert printed == cli("status", "s", "--json").json()
    assert "trial 1: 1 episodes, validation" in caller.err
    assert assert_accounted_for(HERE, "s", 2).record.space.searched("ndpnet")["k"] == [1, 3]


def test_it_stops_when_its_caller_is_killed(pack, tmp_path):
    space = scripted(tmp_path, "time.sleep(600 * (step == 2))")
    arguments = (space, pack.folder, json.dumps(TINY))
    caller = Program(sys.executable, "-c", ABANDONING, *arguments, cwd=tmp_path)
    caller.wait_for("trial 0: 1 episodes")
    assert len(drivers(caller.processes())) == 1
    caller.process.kill()
    caller.process.wait()
    until(lambda: not caller.processes(), 30, caller.processes)
    left = fewsweep.status("s")
    assert (left.live, left.trials[0].state) == (False, "unfinished")


def test_its_errors_and_notes_reach_the_caller(pack, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])  # Python passes over a Path
    given = {"pack": pack.folder, "name": "s", "settings": TINY, "trials": 5}
    space, nobody = scripted(tmp_path, "pass", "sampler: grid"), f"127.0.0.1:{free_port()}"
    with pytest.raises(fewsweep.InputError, match="No Ray cluster answers"):
        fewsweep.sweep(space, address=nobody, **given)
    assert "The grid has 1 points" in caplog.text
    assert not drivers(psutil.Process().children(recursive=True))


def test_its_failure_carries_the_result(in_process, pack, tmp_path):
    space = scripted(tmp_path, "raise KeyError('a plain bug')", "sampler: grid")
    with pytest.raises(fewsweep.FewsweepError, match="Every trial failed") as raised:
        fewsweep.sweep(space, pack=pack.folder, name="s", settings=TINY)
    assert "a plain bug" in raised.value.result.trials[0].traceback

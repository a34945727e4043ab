"""`pytest tests/recovery/test_kills.py --kills 20` is the long form."""

import random
import time

import pytest

from fewsweep.pipeline.search.lease import read_lease
from fewsweep.pipeline.search.lookup import SweepLocation, find_sweep
from fewsweep.pipeline.workspace import Workspace
from helpers import TINY, sets
from processes import Command, until
from sweeps import HERE, assert_accounted_for, assert_as_if_undisturbed

pytestmark = pytest.mark.slow


def test_a_driver_killed_at_random_moments_loses_nothing(cli, pack, tmp_path, request):
    kills, chance, home = request.config.getoption("kills"), random.Random(0), Workspace(HERE)
    trials = max(3, kills // 2)
    (tmp_path / "space.yaml").write_text(
        "pruning: none\nsettings: {method: [lrpabn, ndpnet], lr: {low: 1e-4, high: 1e-2}}"
    )
    arguments = ["sweep", "space.yaml", "--pack", pack.folder, "--name", "s", "--trials", trials]
    arguments += ["--cpus-per-trial", 1, "--keep", trials, *sets(**TINY | {"episodes": 32})]

    def has_the_lease(command):
        lease = read_lease(SweepLocation.of(home, "s", None).folder)
        return lease and lease.pid == command.process.pid

    # Each kill comes a random time after one of these, so that a machine's speed spares no stage.
    stages = [
        (has_the_lease, 0.5),  # the study is being made or opened
        (lambda command: len(command.processes()) > 2, 4),  # Ray is starting
        (lambda command: "validation" in command.err, 0.5),  # trials train and save
    ]
    cut = set()
    for kill in range(kills):
        has_begun, longest = stages[min(kill % 4, 2)]
        command = Command(*arguments, cwd=tmp_path)
        command.wait_until(lambda: has_begun(command))  # noqa: B023
        time.sleep(chance.uniform(0, longest))
        command.process.kill()
        command.finish(-9)
        if sweep := find_sweep(home, "s"):
            assert sweep.driver is None
            cut |= {t.number for t in sweep.trials if t.state == "unfinished" and t.history}

    request.getfixturevalue("in_process")
    assert cli(*arguments).code == 0
    sweep = assert_accounted_for(HERE, "s", trials)
    assert sweep.count("complete") == trials
    assert cut
    for number in cut:
        assert_as_if_undisturbed(HERE, sweep, number, pack, tmp_path / "plain" / str(number))
    assert not list(HERE.rglob("*.partial"))
    until(lambda: not command.processes(), 60, command.processes)

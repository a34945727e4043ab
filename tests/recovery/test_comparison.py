"""A comparison that begins on one machine and ends on a cluster, with its state in S3."""

import shutil

import pytest

import fewsweep
from processes import Command
from servers import Cluster
from sweeps import HERE, scripted

pytestmark = pytest.mark.slow

HELD_IN_FINAL_RUNS = """
while os.path.exists("{0}/hold") and any(pathlib.Path("{0}").glob("*/sweeps/*-seeds-*")):
    time.sleep(.1)
"""


def test_a_killed_comparison_goes_on_elsewhere_with_another_method(
    pack, bucket, cli, tmp_path, monkeypatch, capsys
):
    (hold := tmp_path / "hold").touch()
    scripted(tmp_path, HELD_IN_FINAL_RUNS.format(tmp_path))
    file = tmp_path / "c.yaml"
    head = f"packs: [{pack.folder}]\ntrials: 2\nseeds: 2\n"
    head += "settings: {episodes: 8, eval_every: 4, queries: 1, val_episodes: 10}\n"
    file.write_text(head + "methods: [own.py]")
    arguments = ["compare", file, "--name", "c", "--out", "out", "--storage", bucket]
    first = Command(*arguments, cwd=tmp_path, env={"FEWSWEEP_EXECUTOR": "in-process"})
    first.wait_for("To run, for 1 cell: 2 trials, 4 final runs, 4 test scores.")
    assert "already running" in cli(*arguments).err
    first.wait_until(lambda: fewsweep.status("c", storage=bucket).cells[0].settings)
    first.process.kill()
    first.finish(-9)
    assert "It is not running" in cli("status", "c").out
    chosen = fewsweep.status("c").cells[0].settings

    hold.unlink()
    shutil.rmtree(HERE)
    file.write_text(head + "methods: [own.py, frn]")
    with Cluster(tmp_path / "nodes") as cluster:
        cluster.add_worker()
        for name, value in cluster.env.items():
            monkeypatch.setenv(name, value)
        where = {"storage": bucket, "address": cluster.address, "gpus_per_trial": 0}
        done = fewsweep.compare(file, name="c", out="out", **where)
    assert "on 1 worker as fast" in capsys.readouterr().err
    assert [(cell.method, len(cell.test_accuracies)) for cell in done.cells] == [
        ("own", 2),
        ("frn", 2),
    ]
    assert done.cells[0].settings == chosen and not done.remaining and not done.live
    assert len(done.to_pandas()) == 2
    assert {len(sweep.trials) for sweep in fewsweep.status().sweeps} == {2}

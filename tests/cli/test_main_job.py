"""Sweep, track, promote and serve, on the real Ray, Optuna and MLflow."""

import ipaddress
import json
import shlex
import shutil
import signal
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from helpers import TINY, sets
from processes import Command, free_port
from sweeps import trial_runs

pytestmark = pytest.mark.slow

TRIALS = 11


def watch(command):
    """The addresses and command lines of all that a command starts, until it ends."""
    hosts, lines = set(), set()
    while command.process.poll() is None:
        for process in command.processes():
            with suppress(psutil.Error):
                lines.add(" ".join(process.cmdline()))
                for link in process.net_connections():
                    hosts.update(end.ip for end in (link.laddr, link.raddr) if end)
        time.sleep(0.25)
    return hosts, lines


@pytest.fixture(scope="module")
def swept(pack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    (folder / "models.py").write_text("raise SystemExit('the user\\'s own models.py')")
    workspace = folder / "my work 100%41 #1"
    arguments = ["sweep", "joint", "--pack", pack.folder, "--name", "birds", *sets(**TINY)]
    arguments += ["--workspace", workspace, "--keep", 2, "--json"]
    command = Command(*arguments, "--trials", TRIALS, cwd=folder)
    hosts, lines = watch(command)
    left = command.processes()
    command.finish()
    return SimpleNamespace(**locals(), trials=command.json()["trials"])


def test_a_sweep_stays_on_loopback_and_leaves_nothing(swept):
    addresses = [ipaddress.ip_address(host) for host in swept.hosts]
    assert addresses
    assert all((getattr(a, "ipv4_mapped", None) or a).is_loopback for a in addresses), addresses
    assert any("raylet" in line for line in swept.lines)
    assert not [line for line in swept.lines if "dashboard/dashboard.py" in line]
    assert swept.left == []
    assert not list(swept.command.home.iterdir())
    assert not (swept.folder / "mlruns").exists()


def test_trials_run_and_some_are_pruned(swept, cli):
    assert [trial["number"] for trial in swept.trials] == list(range(TRIALS))
    assert {trial["state"] for trial in swept.trials} == {"complete", "pruned"}
    complete = [trial for trial in swept.trials if trial["state"] == "complete"]
    assert swept.command.json()["best"] == max(complete, key=lambda t: t["val_accuracy"])["number"]
    status = cli("status", "birds", "--workspace", swept.workspace, "--json")
    assert status.json() == swept.command.json()
    plan, *lines = swept.command.err.splitlines()
    assert plan.startswith("Plan: 11 trials of up to 8 training episodes at 32 px, on ")
    assert [line for line in lines if not line.startswith("trial ")] == []


def test_only_the_best_and_the_paused_keep_their_checkpoints(swept):
    complete = [trial for trial in swept.trials if trial["state"] == "complete"]
    ranking = sorted(complete, key=lambda trial: -trial["val_accuracy"])
    best = ranking[:2] + list({t["params"]["method"]: t for t in reversed(ranking)}.values())
    kept = (swept.workspace / "sweeps" / "birds" / "trials").iterdir()
    paused = [trial for trial in swept.trials if trial["paused"]]
    assert {int(folder.name) for folder in kept} == {trial["number"] for trial in best + paused}


def test_each_trial_is_one_mlflow_run(swept, pack):
    client, runs = trial_runs(swept.workspace, "birds")
    for run, trial in zip(runs, swept.trials, strict=True):
        assert run.info.status == "FINISHED"
        assert run.data.params == {key: str(value) for key, value in trial["params"].items()}
        assert run.data.metrics["val_accuracy"] == trial["val_accuracy"]
        assert run.data.tags["fewsweep.state"] == trial["state"]
        assert run.data.tags["fewsweep.pack_digest"] == pack.manifest.digest
    curve = client.get_metric_history(runs[1].info.run_id, "learned_alpha")
    assert [point.step for point in curve] == list(range(1, 9))


def test_the_parent_run_holds_the_space_the_leaderboard_and_a_report(swept):
    client, runs = trial_runs(swept.workspace, "birds")
    held = client.list_artifacts(runs[0].data.tags["mlflow.parentRunId"])
    assert {"space.yaml", "leaderboard.csv", "report.html"} <= {file.path for file in held}


def test_a_lost_store_is_rebuilt_without_training(swept, cli, in_process, tmp_path):
    workspace = tmp_path / "copy"
    shutil.copytree(swept.workspace / "sweeps", workspace / "sweeps")
    again = cli(*swept.arguments, "--trials", TRIALS, "--workspace", workspace)
    assert again.json()["trials"] == swept.trials
    _, runs = trial_runs(workspace, "birds")
    assert [r.data.metrics["val_accuracy"] for r in runs] == [
        t["val_accuracy"] for t in swept.trials
    ]


def test_the_champion_is_a_finalist_and_is_registered_once(swept, cli, pack):
    def run(*arguments):
        return cli(*arguments, "--workspace", swept.workspace, "--json")

    first, second = run("promote", "birds").json(), run("promote", "birds").json()
    assert (first["model"], first["version"], first["promoted"]) == ("birds", 1, True)
    assert second == first | {"promoted": False, "reason": second["reason"]}
    evaluate = ("evaluate", "models:/birds@champion", "--pack", pack.folder)
    test = run(*evaluate).json()
    assert (test["accuracy"], test["ci95"]) == (first["test_accuracy"], first["ci95"])
    best = swept.trials[first["trial"]]
    assert (
        run(*evaluate, "--split", "val", "--episodes", 10).json()["accuracy"]
        == best["val_accuracy"]
    )
    assert run("evaluate", "models:/other@champion", "--pack", pack.folder).code == 2


def test_ui_serves_the_store_and_stops_whole(swept, tmp_path):
    port = free_port()
    ui = Command("ui", "--port", port, "--workspace", swept.workspace, cwd=tmp_path)
    try:
        ui.wait_for("MLflow is at")
        url = (
            f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get-by-name?experiment_name=birds"
        )
        with urllib.request.urlopen(url) as reply:
            assert json.load(reply)["experiment"]["name"] == "birds"
    finally:
        ui.process.terminate()
    assert ui.finish(128 + signal.SIGTERM).processes() == []


def test_the_demo_learns_and_its_next_commands_work(cli, in_process, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "not for the demo")
    demo = cli("demo", "--trials", 2, *sets(episodes=48, val_episodes=30), "--json")
    assert "draws its own images" in demo.err
    assert demo.json()["promote"]["test_accuracy"] > 0.4
    commands = [shlex.split(line)[1:] for line in demo.err.split("Try next:\n")[1].splitlines()]
    assert [command[0] for command in commands] == ["ui", "report", "predict", "evaluate", "run"]
    assert Path(cli(*commands[1], "--json").json()["report"]).is_file()
    assert len(cli(*commands[2], "--json").json()["predictions"]) == 5
    assert cli(*commands[3], "--episodes", 20, "--json").json()["shot"] == 5

import signal

import pytest

import servers
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.workspace import Workspace
from helpers import TINY, sets
from processes import Command, answers, free_port
from sweeps import HERE, assert_accounted_for, scripted, trial_runs

pytestmark = pytest.mark.slow


def test_training_goes_on_without_mlflow_and_the_mirror_catches_up(
    in_process, pack, tmp_path, monkeypatch
):
    port, gates = free_port(), tmp_path / "gates"
    gates.mkdir()
    uri = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    server = servers.mlflow(tmp_path / "server", port)
    script = f"while step in (2, 8) and not os.path.exists(f'{gates}/{{step}}'): time.sleep(.05)"
    arguments = ["sweep", scripted(tmp_path, script), "--pack", pack.folder, "--name", "s"]
    server.wait_for("Application startup complete")
    sweep = Command(
        *arguments, "--trials", 3, *sets(**TINY), cwd=tmp_path, env={"MLFLOW_TRACKING_URI": uri}
    )

    def mirrored():
        try:
            return trial_runs(HERE, "s")[1][0].data.metrics
        except (AttributeError, IndexError, AssertionError):
            return None

    sweep.wait_for("trial 0: 1 episodes")
    sweep.wait_until(mirrored)

    # Frozen, it takes connections and never answers, so whatever waited for it would get nowhere.
    for process in server.processes():
        process.send_signal(signal.SIGSTOP)
    notes = sweep.err.count("MLflow cannot be written")
    (gates / "2").touch()
    sweep.wait_for("trial 0: 7 episodes")
    assert sweep.err.count("MLflow cannot be written") == notes

    server.kill()
    sweep.wait_until(lambda: sweep.err.count("MLflow cannot be written") > notes)
    assert not answers(port)
    servers.mlflow(tmp_path / "server", port)
    sweep.wait_until(lambda: sweep.err.count("MLflow has caught up") > notes)
    assert read_sweep(Workspace(HERE), "s").remaining == 3
    (gates / "8").touch()
    sweep.finish()
    assert_accounted_for(HERE, "s", 3)
    assert not (HERE / "mlflow.db").exists()

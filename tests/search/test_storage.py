"""One sweep, driven from several workspaces through its storage."""

import shutil
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from fewsweep.models.errors import FewsweepError, InputError, StorageError
from fewsweep.pipeline.data.storage import open_folder
from fewsweep.pipeline.search import lease
from fewsweep.pipeline.search.driver import Driver
from fewsweep.pipeline.search.jobs import TrialJob, TrialReport
from fewsweep.pipeline.search.launch import StorageSync, lock_study
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.search.node import NodeRequirements, check_node, installed_versions
from fewsweep.pipeline.search.records import SweepSpec
from fewsweep.pipeline.search.worker import LeasedFolder
from fewsweep.pipeline.tracking.runs import MlflowMirror
from fewsweep.pipeline.workspace import Workspace, trial_path
from fewsweep.search_spaces.reader import read_space
from helpers import TINY, evaluation, sets
from processes import free_port, until
from sweeps import trial_runs

STORED = Path("shared/sweeps/s")


@contextmanager
def launch(workspace, storage="shared", keep=None):
    space = read_space("ndpnet", {"episodes": 1})
    spec = SweepSpec("s", space, "pack", "digest", 20, storage, keep)
    with lock_study(Workspace(Path(workspace)), spec) as (study, sync):
        yield Driver(study, sync), sync


def run(workspace, accuracies, **options):
    """A trial for each accuracy. None leaves it unfinished."""
    with launch(workspace, **options) as (driver, sync):
        for accuracy in accuracies:
            number = driver.next_trial().number
            sync.location.folder.write({f"{trial_path(number)}/model": b""})
            if accuracy:
                driver.on_report(TrialReport(number=number, evaluation=evaluation(1, accuracy)))


def scores(workspace, storage=None):
    return [t.val_accuracy for t in read_sweep(Workspace(Path(workspace)), "s", storage).trials]


def kept():
    return sorted(int(folder.name) for folder in (STORED / "trials").iterdir())


def test_the_latest_driver_counts_and_storage_is_remembered():
    run("a", [0.1])
    run("b", [0.2])
    assert scores("a") == scores("new", "shared") == [0.1, 0.2]
    run("a", [0.3], storage=None)
    assert scores("b") == [0.1, 0.2, 0.3]
    assert "ndpnet" in (STORED / "space.yaml").read_text()


def test_a_launch_that_cannot_save_costs_no_trial(monkeypatch):
    def full(sync, sweep):
        raise StorageError("full")

    run("a", [0.1])
    lagging = (STORED / "study.db").read_bytes()
    with launch("a") as (driver, sync), monkeypatch.context() as patch:
        patch.setattr(StorageSync, "_copy_study", full)
        driver.on_report(
            TrialReport(number=driver.next_trial().number, evaluation=evaluation(1, 0.9))
        )
        renewed = lease.read_lease(sync.location.folder).renewed
        until(lambda: lease.read_lease(sync.location.folder).renewed > renewed, 30)
    (STORED / "study.db").write_bytes(lagging)
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(StorageSync, "_copy_study", full)
        run("a", [])
    run("a", [0.8])
    assert scores("b", "shared") == [0.1, 0.9, 0.8]


def test_only_the_best_and_the_unfinished_keep_their_checkpoints():
    run("a", [0.5, 0.9, None, 0.1, 0.7], keep=2)
    assert kept() == [1, 2, 4]
    (STORED / "trials" / "0005").mkdir()  # of a trial that no copy of the study has
    run("a", [0.8])
    assert kept() == [1, 2]


def test_a_sweep_moves_to_storage_only_with_its_checkpoints(cli):
    run("a", [0.1], storage=None)
    with pytest.raises(InputError, match="first copy sweeps/s"):
        run("a", [])
    shutil.copytree("a/sweeps", "shared/sweeps", dirs_exist_ok=True)
    run("a", [0.2])
    assert scores("b", "shared") == [0.1, 0.2]

    run("c", [0.3], storage=None)
    with pytest.raises(InputError, match="different sweeps"):
        run("c", [])
    shutil.rmtree("shared")
    with pytest.raises(InputError, match="no longer holds"):
        run("a", [])
    seen = cli("status", "s", "--workspace", "a", "--json").json()
    assert (len(seen["trials"]), seen["live"]) == (2, None)


def test_a_second_driver_is_refused_from_any_workspace():
    with launch("a"):
        with pytest.raises(InputError, match="already running, in process"):
            run("b", [])
        assert read_sweep(Workspace(Path("b")), "s", "shared").driver
    run("b", [0.1])


def test_a_lost_heads_lease_lapses(monkeypatch):
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 1)
    folder = open_folder(str(STORED))
    lease.Lease(id="x", host="lost", pid=1, renewed=0).write(folder, {})
    began = time.time()
    assert lease.take_lease(folder, "s").id == lease.read_lease(folder).id != "x"
    assert time.time() - began > 0.9


def requirements_of(sync, pack):
    folder, digest = str(sync.location.folder), pack.manifest.digest
    return NodeRequirements(
        installed_versions(), folder, sync.lease.id, str(pack.folder), digest, 32
    )


def test_a_replaced_driver_and_its_workers_write_nothing(pack):
    with pytest.raises(FewsweepError, match="has taken over"), launch("a") as (driver, sync):
        job = TrialJob(number=0, params={}, code=None, requirements=requirements_of(sync, pack))
        usurper = lease.Lease(id="other", host="h", pid=1, renewed=0)
        usurper.write(sync.location.folder, {})
        driver.next_trial()
        with pytest.raises(StorageError, match="another driver"):
            LeasedFolder(job).write({"model": b""})
        until(lambda: sync.is_replaced, 30)
    assert lease.read_lease(sync.location.folder).id == "other"
    assert scores("b", "shared") == []


def test_a_node_names_what_it_lacks(pack):
    with launch("a") as (_, sync):
        requirements = requirements_of(sync, pack)
        assert check_node(requirements) is None
        for change, message in [
            ({"versions": {"torch": "1.0"}}, "and the driver's is 1.0"),
            ({"versions": {"absent": "1.0"}}, "absent is missing"),
            ({"folder": "unshared"}, "Give a --storage that every node can reach"),
            ({"pack": "unshared"}, "is not there"),
            ({"pack_digest": "other"}, "and not other"),
        ]:
            assert message in check_node(replace(requirements, **change))


def test_mlflow_forgets_what_a_lost_driver_never_stored():
    def stored():
        return read_sweep(Workspace(Path("x")), "s", "shared")

    def mirror(sweep):
        MlflowMirror(Workspace(Path("server"))).write(sweep, last=True)
        runs = trial_runs(Path("server"), "s")[1]
        return [(run.info.status, run.data.metrics.get("val_accuracy")) for run in runs]

    run("a", [0.1, None])
    last_copy, cut_off = (STORED / "study.db").read_bytes(), stored()
    run("a", [0.2, 0.3, 0.4])
    assert len(mirror(stored())) == 4
    (STORED / "study.db").write_bytes(last_copy)
    run("b", [None, 0.5])
    assert (
        mirror(stored())
        == mirror(cut_off)
        == [("FINISHED", 0.1), ("KILLED", None), ("FINISHED", 0.5)]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--address", f"127.0.0.1:{free_port()}"], "No Ray cluster answers"),
        (["--address", "ray://127.0.0.1:10001"], "HOST:PORT"),
        (["--gpus-per-trial", 2], "one GPU at most"),
        (["--storage", "file/inside"], "Cannot use"),
        (["--workspace", "s3://bucket/work"], "s3://bucket/work must be a folder"),
    ],
    ids=["dead", "client", "gpus", "storage", "workspace"],
)
def test_bad_places_are_named(cli, pack, options, message):
    Path("file").touch()
    result = cli("sweep", "ndpnet", "--pack", pack.folder, "--name", "s", *sets(**TINY), *options)
    assert result.code == 2
    assert message in result.err

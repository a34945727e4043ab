"""MLflow's stores: moved, damaged, of another version, or somewhere else than the workspace."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import pytest
import sqlalchemy
from alembic import command
from mlflow.store.db.utils import _get_alembic_config
from mlflow.store.tracking.dbmodels.initial_models import Base

import servers
from fewsweep.pipeline.tracking import store
from fewsweep.pipeline.tracking.store import open_client
from fewsweep.pipeline.workspace import Workspace, sqlite_uri
from helpers import TINY, make_pack, sets
from processes import Command, answers, free_port
from sweeps import HERE, sweep_here

pytestmark = pytest.mark.slow

QUICK = {"method": "protonet", "eval_every": 8}
CHAMPION = "models:/birds@champion"


@pytest.fixture
def birds(pack, quick_mlflow):
    sweep_here(HERE, "birds", pack, **QUICK)


@pytest.fixture
def evaluate(cli, pack):
    return lambda *more: cli("evaluate", CHAMPION, "--pack", pack.folder, "--episodes", 5, *more)


def files(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def test_a_copy_is_a_workspace_of_its_own(cli, images, evaluate, quick_mlflow):
    pack = make_pack(images, HERE / "packs/birds-1", splits="10/5/5")
    sweep_here(HERE, "birds", pack, **QUICK)
    assert cli("promote", "birds").code == 0
    copy = shutil.copytree(HERE, "a copy 100%41 é")
    before = files(HERE)
    assert cli("promote", "birds", "--model", "other", "--workspace", copy).code == 0
    assert files(HERE) == before
    shutil.rmtree(HERE)
    shutil.unpack_archive(shutil.make_archive("sent", "zip", copy), "unzipped")
    shutil.rmtree(copy)
    there = ["--workspace", "unzipped"]
    assert evaluate(*there).code == cli("export", "models:/other/1", "out", *there).code == 0
    assert "champion already" in cli("promote", "birds", *there).out
    assert not HERE.exists() and not Path(copy).exists()


def test_a_champion_that_was_stored_in_the_old_place_is_brought_along(cli, birds, evaluate):
    cli("promote", "birds")
    shutil.copytree(HERE, "copy", ignore=shutil.ignore_patterns("models"))
    assert evaluate("--workspace", "copy").code == 0
    shutil.rmtree(HERE)
    assert evaluate("--workspace", "copy").code == 0


def test_a_damaged_database_gets_a_remedy_that_works(cli, birds, evaluate):
    cli("promote", "birds")
    HERE.rename("w")  # since MLflow keeps its connections open, for the life of this process
    database, there = Path("w/mlflow.db"), ["--workspace", "w"]
    whole = database.read_bytes()
    for kept_bytes in (0, 50, 100_000):
        database.write_bytes(whole[:kept_bytes])
        for result in (evaluate(*there), cli("promote", "birds", *there), cli("ui", *there)):
            assert result.code == 2 and "mlflow.db is damaged" in result.err
    database.unlink()
    assert cli("promote", "birds", *there).code == evaluate(*there).code == 0


def earlier_database(uri):
    engine = sqlalchemy.create_engine(uri)
    Base.metadata.create_all(engine)
    with engine.begin() as connection:
        config = _get_alembic_config(uri)
        config.attributes["connection"] = connection
        command.upgrade(config, store._revisions()[1])
    engine.dispose()


def revision(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT version_num FROM alembic_version").fetchone()[0]


def test_an_upgrade_keeps_a_copy_and_tells_both_sides(cli, caplog, monkeypatch):
    HERE.mkdir()
    earlier_database(sqlite_uri(Workspace(HERE).mlflow_db))
    latest, earlier = store._revisions()[:2]
    open_client(Workspace(HERE)).search_experiments()
    (kept,) = HERE.glob("mlflow-before-*")
    assert (revision(HERE / "mlflow.db"), revision(kept)) == (latest, earlier)
    assert kept.name in caplog.text
    monkeypatch.setattr(store, "_revisions", lambda: [earlier])
    refused = cli("export", CHAMPION, "out")
    assert refused.code == 2
    assert f"pip install mlflow=={mlflow.__version__}" in refused.err and kept.name in refused.err


def test_two_real_versions_share_a_workspace(cli, birds, pack, evaluate, tmp_path):
    if not (later := os.environ.get("TEST_LATER_MLFLOW")):
        pytest.skip("needs a later MLflow in the folder $TEST_LATER_MLFLOW, as .ci/run installs it")
    cli("promote", "birds")
    words = ["evaluate", CHAMPION, "--pack", pack.folder, "--episodes", 5]
    upgraded = Command(*words, cwd=tmp_path, env={"PYTHONPATH": later}).finish()
    (kept,) = HERE.glob("mlflow-before-*")
    assert kept.name in upgraded.err
    version = kept.name.split("-")[2]
    for result in (evaluate(), cli("ui"), cli("export", CHAMPION, "out")):
        assert result.code == 2 and f"pip install mlflow=={version}" in result.err
    kept.replace(HERE / "mlflow.db")
    assert evaluate().out == upgraded.out


@pytest.fixture
def postgres(tmp_path):
    if not shutil.which("initdb"):
        pytest.skip("needs PostgreSQL's `initdb` on the PATH, as .ci/run installs it")
    with servers.postgres() as uri:
        yield uri


def test_a_champion_in_postgres_and_s3_outlives_its_workspace(
    cli, pack, evaluate, postgres, bucket, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgres)
    sweep_here(HERE, "birds", pack, storage=bucket, **QUICK)
    assert cli("promote", "birds").code == 0
    assert not (HERE / "artifacts").exists()
    scored = evaluate().out
    shutil.rmtree(HERE)
    assert evaluate("--workspace", "new").out == scored != ""


def test_a_shared_database_is_never_upgraded(evaluate, postgres, monkeypatch):
    earlier_database(postgres)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgres.replace("@", ":secret@"))
    refused = evaluate()
    assert refused.code == 2 and "earlier MLflow" in refused.err and "secret" not in refused.err


def test_a_registry_in_another_database_is_used(cli, birds, evaluate, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry := sqlite_uri(tmp_path / "registry.db"))
    assert "give the sweep a --storage" in cli("promote", "birds").err
    assert mlflow.MlflowClient(registry, registry).get_model_version_by_alias("birds", "champion")
    assert not open_client(Workspace(HERE)).search_registered_models()
    HERE.rename("moved")
    assert evaluate("--workspace", "moved").code == 0


def test_a_registry_on_a_server_holds_the_files(cli, birds, evaluate, tmp_path, monkeypatch):
    port = free_port()
    servers.mlflow(tmp_path / "server", port).wait_until(lambda: answers(port))
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"http://127.0.0.1:{port}")
    assert cli("promote", "birds").code == 0
    shutil.rmtree(HERE)
    assert evaluate().code == 0


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
def test_databricks_is_refused_before_any_work(cli, images, pack, monkeypatch, variable):
    monkeypatch.setenv(variable, "databricks-uc")
    sweep = cli("sweep", "joint", "--pack", pack.folder, "--name", "birds", "--set", "queries=2")
    for result in (sweep, cli("run", images)):
        assert result.code == 2 and "does not support Databricks" in result.err
    assert not HERE.exists()


@pytest.mark.parametrize("status", [401, 403])
def test_a_server_that_refuses_access_asks_for_credentials(cli, pack, monkeypatch, status):
    sweep = ["sweep", "ndpnet", "--pack", pack.folder, "--name", "s", "--trials", 1, *sets(**TINY)]
    monkeypatch.setenv("FEWSWEEP_EXECUTOR", "in-process")
    with servers.refusing(status) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        swept = cli(*sweep)
        lines = ("export models:/s@champion m", "export runs:/1/m m", "rollback s", "promote s")
        refused = [cli(*line.split()) for line in lines]
    assert [each.code for each in (swept, *refused)] == [0, 2, 2, 2, 2]
    for each in (swept, *refused):
        assert "MLFLOW_TRACKING_TOKEN" in each.err and "Check the name" not in each.err

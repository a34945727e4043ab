"""Opening the MLflow store: the workspace's SQLite file, unless MLFLOW_TRACKING_URI names one."""

import logging
import os
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from ...models.errors import InputError
from ...models.files import partial_name
from ..workspace import Workspace, sqlite_uri

logging.getLogger("mlflow").setLevel(logging.ERROR)


def _given_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri(workspace: Workspace) -> str:
    return _given_uri() or sqlite_uri(workspace.mlflow_db)


def has_store(workspace: Workspace) -> bool:
    return bool(_given_uri()) or workspace.mlflow_db.is_file()


def existing_tracking_uri(workspace: Workspace) -> str:
    """For commands that only read, and should not make an empty store in a mistyped place."""
    if not has_store(workspace):
        raise InputError(
            f"{workspace.root} has no MLflow store. Give the --workspace that a sweep ran in."
        )
    return tracking_uri(workspace)


def open_client(workspace: Workspace) -> MlflowClient:
    uri = tracking_uri(workspace)
    workspace.root.mkdir(parents=True, exist_ok=True)
    # Two processes that create the database at once both crash.
    with FileLock(workspace.root / "mlflow.lock"):
        if not _given_uri() and not workspace.mlflow_db.exists():
            _create(workspace.mlflow_db)
        return MlflowClient(uri, uri)


def _create(path: Path) -> None:
    """Under another name: MLflow cannot open a database whose creation was cut short."""
    for left in path.parent.glob(f".{path.name}.*"):
        left.unlink()
    partial = partial_name(path)
    MlflowClient(sqlite_uri(partial), sqlite_uri(partial)).search_registered_models()
    partial.replace(path)


def experiment_id(client: MlflowClient, workspace: Workspace, name: str) -> str:
    """The experiment of that name, which is created or restored if need be."""
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        # A server has its own place for artifacts. Without one they would land in ./mlruns.
        served = tracking_uri(workspace).startswith(("http", "databricks"))
        location = None if served else (workspace.artifacts / name).as_uri()
        # The tag makes the UI open on its table of training runs.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return client.create_experiment(name, location, tags)
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id

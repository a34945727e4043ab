"""Opening MLflow: the workspace's SQLite file, unless the environment names other stores."""

import os
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from ...models.errors import InputError
from ...models.files import partial_name
from ..workspace import Workspace, sqlite_uri
from .relocation import relocate
from .schema import require_schema, sqlite_path

SWEEP_TAG = "fewsweep.sweep"
DIGEST_TAG = "fewsweep.pack_digest"
LONGEST_TAG = 5000  # in characters, for the strictest store

_TRACKING, _REGISTRY = "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def _given_uri(variable: str) -> str | None:
    uri = os.environ.get(variable) or None
    if uri and uri.startswith("databricks"):
        raise InputError(
            f"{variable} is {uri}, and fewsweep does not support Databricks. Unset it to use the "
            "workspace, or give an MLflow server or a database. `fewsweep export` writes a model "
            "that you can register there."
        )
    return uri


def require_supported_stores() -> None:
    _given_uri(_TRACKING)
    _given_uri(_REGISTRY)


def tracking_uri(workspace: Workspace) -> str:
    return _given_uri(_TRACKING) or sqlite_uri(workspace.mlflow_db)


def registry_uri(workspace: Workspace) -> str:
    return _given_uri(_REGISTRY) or tracking_uri(workspace)


def is_server(uri: str) -> bool:
    """Whether a store is a server, which holds artifacts itself. A database holds no files."""
    return not uri.startswith(_DATABASES)


def is_workspaces(workspace: Workspace, uri: str) -> bool:
    return sqlite_path(uri) == workspace.mlflow_db.resolve()


def has_store(workspace: Workspace) -> bool:
    return bool(_given_uri(_TRACKING)) or workspace.mlflow_db.is_file()


def open_client(workspace: Workspace) -> MlflowClient:
    """Open the store of experiments and runs."""
    return _open(workspace, tracking_uri(workspace))


def open_registry(workspace: Workspace) -> MlflowClient:
    """Open the store of registered models."""
    return _open(workspace, registry_uri(workspace))


def require_store(workspace: Workspace, uri: str) -> None:
    """Refuse a workspace with no store, so that a mistyped path does not get an empty one."""
    if is_workspaces(workspace, uri) and not workspace.mlflow_db.is_file():
        raise InputError(
            f"{workspace.root} has no MLflow store. Give the --workspace that a sweep ran in."
        )


def _open(workspace: Workspace, uri: str) -> MlflowClient:
    workspace.root.mkdir(parents=True, exist_ok=True)
    # Two processes that create the database at once both crash.
    with FileLock(workspace.root / "mlflow.lock"):
        if is_workspaces(workspace, uri):
            if not workspace.mlflow_db.exists():
                _create(workspace.mlflow_db)
            require_schema(uri, may_be_new=False)
            relocate(workspace)
        elif not is_server(uri):
            require_schema(uri, may_be_new=True)
        return MlflowClient(uri, uri)


def _create(path: Path) -> None:
    """Create the database under another name first, since MLflow cannot open a half-made one."""
    for left in path.parent.glob(f".{path.name}.*"):
        left.unlink()
    partial = partial_name(path)
    MlflowClient(sqlite_uri(partial), sqlite_uri(partial)).search_registered_models()
    partial.replace(path)


def experiment_id(client: MlflowClient, name: str, artifacts: str | None) -> str:
    """Find the experiment of that name, and create or restore it if need be."""
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        # The tag makes the UI open on its table of training runs.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return client.create_experiment(name, artifacts, tags)
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id

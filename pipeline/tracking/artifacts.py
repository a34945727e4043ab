"""Storing artifacts and models so that they last as long as MLflow's record, and fetching them.

S3 is reached as the rest of `--storage` is, because MLflow would need boto3 for it.
"""

import logging
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from ...models.errors import InputError
from ..data.storage import Folder, LocalFolder, S3Folder, explain_storage_errors, open_folder
from ..search.lookup import SweepLocation
from ..workspace import Workspace
from .store import (
    experiment_id,
    is_server,
    is_workspaces,
    local_folder,
    open_client,
    open_registry,
    registry_uri,
    require_store,
    tracking_uri,
)

log = logging.getLogger(__name__)


_IN_STORAGE_TAG = "fewsweep.in_storage"  # of a version whose files we wrote to S3

CHAMPION = "champion"

_REGISTERED = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[^/@]+)|/(?P<version>\d+))/?")


class StoredModel(NamedTuple):
    """What a version is registered with."""

    source: str
    run_id: str
    tags: dict[str, str]


class SweepArtifacts:
    def __init__(self, workspace: Workspace, experiment: str, storage: str | None) -> None:
        self._workspace, self._name = workspace, experiment
        location = SweepLocation.of(workspace, experiment, storage)
        self._has_storage = location.storage is not None
        self._lasting = location.root / "artifacts" / experiment

    @property
    def experiment_location(self) -> str | None:
        """The place for the experiment's artifacts. A database's default would be ./mlruns."""
        uri = tracking_uri(self._workspace)
        if is_workspaces(self._workspace, uri):
            return (self._workspace.artifacts / self._name).as_uri()
        return None if is_server(uri) else _as_uri(self._lasting)

    def log_text(self, client: MlflowClient, run_id: str, name: str, text: str) -> None:
        if folder := self._as_folder(client.get_run(run_id).info.artifact_uri):
            folder.write({name: text.encode()})
        else:
            client.log_text(run_id, text, name)

    def _as_folder(self, uri: str) -> Folder | None:
        """Return the folder at a URI, if we can write there without MLflow.

        MLflow remembers where a run's artifacts were, which is wrong in a copy of the workspace.
        """
        lasting = self._lasting
        is_in_s3 = isinstance(lasting, S3Folder) and uri.startswith(f"s3://{lasting.path}/")
        return open_folder(uri) if is_in_s3 or uri.startswith("file:///") else None

    def store_model(self, bundle: Path, model: str, run_id: str) -> StoredModel:
        """Store a model's files in a new place, so that no upload writes over a version's."""
        workspace, path = self._workspace, f"models/{model}-{uuid.uuid4().hex[:8]}"
        tracking, registry = tracking_uri(workspace), registry_uri(workspace)
        if is_server(registry) and registry != tracking:
            # Such a server takes only its own runs' artifacts.
            client = open_registry(workspace)
            run_id = client.create_run(experiment_id(client, self._name, None)).info.run_id
            client.set_terminated(run_id)
        elif is_server(tracking) or all(is_workspaces(workspace, u) for u in (tracking, registry)):
            client = open_client(workspace)
        else:
            return self._store_beside_checkpoints(bundle, self._lasting / path, run_id)
        uri = client.get_run(run_id).info.artifact_uri
        if folder := self._as_folder(uri):
            _copy(bundle, folder / path)
        else:
            client.log_artifacts(run_id, str(bundle), path)
        return StoredModel(f"{uri}/{path}", run_id, {})

    def _store_beside_checkpoints(self, bundle: Path, target: Folder, run_id: str) -> StoredModel:
        if not self._has_storage:
            log.warning(
                "The registry's database holds no files, so the model's are only in %s. For them "
                "to outlast this workspace, give the sweep a --storage, or use an MLflow server.",
                target,
            )
        _copy(bundle, target)
        tags = {_IN_STORAGE_TAG: "true"} if isinstance(target, S3Folder) else {}
        return StoredModel(_as_uri(target), run_id, tags)


def _copy(bundle: Path, target: Folder) -> None:
    try:
        for path in filter(Path.is_file, bundle.rglob("*")):
            target.write({path.relative_to(bundle).as_posix(): path.read_bytes()})
    except BaseException:
        if isinstance(target, LocalFolder):  # half a model would hold on to a full disk's space
            shutil.rmtree(target.path, ignore_errors=True)
        raise


def fetch_version(workspace: Workspace, version: ModelVersion, scratch: Path) -> Path:
    """Fetch a version's files. MLflow's own look-up always asks its global registry."""
    uri = open_registry(workspace).get_model_version_download_uri(version.name, version.version)
    if _IN_STORAGE_TAG in version.tags:
        folder = open_folder(uri)
        assert isinstance(folder, S3Folder)
        with explain_storage_errors(folder):
            for name in folder.files():
                LocalFolder(scratch).write({name: folder.read(name) or b""})
        return scratch
    if uri.startswith("file://") and not os.access(local_folder(uri), os.R_OK):
        uri = _in_this_workspace(workspace, local_folder(uri)).as_uri()
    # A server's artifacts are fetched through that server.
    stores = (registry_uri(workspace), tracking_uri(workspace))
    store = next(filter(is_server, stores), stores[0])
    return Path(download_artifacts(uri, dst_path=str(scratch), tracking_uri=store))


def _in_this_workspace(workspace: Workspace, gone: Path) -> Path:
    """Find a model's path after the workspace moved, since an outside database has the old one."""
    tails = (gone.parts[n + 1 :] for n, part in enumerate(gone.parts) if part == "artifacts")
    for folder in (workspace.artifacts.joinpath(*tail) for tail in tails):
        if folder.is_dir():
            return folder
    raise InputError(
        f"The model's files are not in {gone}. Restore them, or give the --workspace that has them."
    )


def _as_uri(folder: Folder) -> str:
    return folder.path.as_uri() if isinstance(folder, LocalFolder) else str(folder)


def champion_uri(name: str) -> str:
    return f"models:/{name}@{CHAMPION}"


@contextmanager
def downloaded_model(workspace: Workspace, reference: str) -> Iterator[Path]:
    """Fetch a model by an MLflow URI, such as `models:/birds@champion`, and yield its folder."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = _download(workspace, reference, Path(scratch))
        except MlflowException as error:
            raise InputError(
                f"Cannot fetch {reference}: {error.message.rstrip('.')}. Check the name and "
                "--workspace, or run `fewsweep promote` first."
            ) from None
        try:
            yield folder
        except InputError as error:
            raise InputError(str(error).replace(str(folder), reference)) from None


def _download(workspace: Workspace, reference: str, scratch: Path) -> Path:
    if reference.startswith("runs:/"):
        require_store(workspace, tracking_uri(workspace))
        uri = open_client(workspace).tracking_uri
        return Path(download_artifacts(reference, dst_path=str(scratch), tracking_uri=uri))
    if not (parts := _REGISTERED.fullmatch(reference)):
        raise InputError(f"{reference} must be models:/NAME@ALIAS or models:/NAME/VERSION.")
    require_store(workspace, registry_uri(workspace))
    client, name = open_registry(workspace), parts["name"]
    if parts["version"]:
        version = client.get_model_version(name, parts["version"])
    else:
        version = client.get_model_version_by_alias(name, parts["alias"])
    return fetch_version(workspace, version, scratch)

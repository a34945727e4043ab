"""Fetching a model from MLflow by its URI."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException

from ...models.errors import InputError
from ..workspace import Workspace
from .artifacts import fetch_version
from .store import open_client, open_registry, registry_uri, require_store, tracking_uri

CHAMPION = "champion"

_REGISTERED = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[^/@]+)|/(?P<version>\d+))/?")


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

"""Loading a model from a folder or from MLflow."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...models.checkpoint import Model, load_model
from ...models.errors import InputError
from ..training.runtime import best_device
from ..workspace import Workspace

CHAMPION = "champion"

_REGISTERED = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[^/@]+)|/(?P<version>\d+))/?")


def champion_uri(name: str) -> str:
    return f"models:/{name}@{CHAMPION}"


def open_model(workspace: Workspace, reference: str) -> Model:
    with model_folder(workspace, reference) as folder:
        return load_model(folder, best_device())


@contextmanager
def model_folder(workspace: Workspace, reference: str) -> Iterator[Path]:
    """`reference` is a model folder, or an MLflow URI such as `models:/birds@champion`."""
    if not reference.startswith(("models:/", "runs:/")):
        yield Path(reference).expanduser()
        return
    # Imported late, so that a model folder needs no MLflow.
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    from .store import existing_tracking_uri

    uri = existing_tracking_uri(workspace)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            source = _location(workspace, reference)
            folder = download_artifacts(source, dst_path=scratch, tracking_uri=uri)
        except MlflowException as error:
            raise InputError(
                f"Cannot fetch {reference}: {error.message.rstrip('.')}. Check the name and "
                "--workspace, or run `fewsweep promote` first."
            ) from None
        try:
            yield Path(folder)
        except InputError as error:
            raise InputError(str(error).replace(str(Path(folder)), reference)) from None


def _location(workspace: Workspace, reference: str) -> str:
    """Where the files are. MLflow's own look-up asks its global registry, whichever it is given."""
    from .store import open_client

    if reference.startswith("runs:/"):
        return reference
    if not (parts := _REGISTERED.fullmatch(reference)):
        raise InputError(f"{reference} must be models:/NAME@ALIAS or models:/NAME/VERSION.")
    client, name = open_client(workspace), parts["name"]
    version = parts["version"] or client.get_model_version_by_alias(name, parts["alias"]).version
    return client.get_model_version_download_uri(name, version)

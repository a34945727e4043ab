"""Finding the model that a user names: a folder, or a URI in MLflow."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from ..models.checkpoint import Card, Model, load_model
from ..models.errors import InputError
from .data.pack import Pack
from .deployment.gallery import is_gallery
from .search.lookup import read_study
from .search.retrieval import sweep_pack
from .training.training_record import training_record
from .workspace import Workspace


def open_model(workspace: Workspace, reference: str, device: torch.device) -> Model:
    with model_folder(workspace, reference) as folder:
        return load_model(folder, device)


@contextmanager
def model_folder(workspace: Workspace, reference: str) -> Iterator[Path]:
    """Yield a model's folder, which is downloaded for a URI such as `models:/birds@champion`."""
    if not reference.startswith(("models:/", "runs:/")):
        if is_gallery(folder := Path(reference).expanduser()):
            raise InputError(f"{folder} is a gallery, and this needs a model.")
        yield folder
        return
    from .tracking.artifacts import downloaded_model  # late, so that a folder needs no MLflow

    with downloaded_model(workspace, reference) as folder:
        yield folder


def pack_of(workspace: Workspace, card: Card) -> Pack | None:
    """Find the pack that a model trained on, if one of the workspace's sweeps knows where it is."""
    for name in workspace.sweep_names():
        with suppress(InputError):
            sweep = read_study(workspace.study(name))
            if sweep.record.pack_digest == training_record(card).pack_digest:
                return sweep_pack(workspace, sweep)[1]
    return None

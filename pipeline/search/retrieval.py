"""Getting back what a sweep used and made, wherever it is stored: its pack and its checkpoints."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch

from ...models.checkpoint import CARD, WEIGHTS, Card, Model, load_model, read_card
from ...models.errors import Damaged, InputError
from ...models.settings import Value
from ..data.pack import Pack
from ..data.storage import Folder, LocalFolder, explain_storage_errors
from ..data.transfer import open_pack
from ..training.settings import Runtime
from ..training.training_record import training_record
from ..workspace import Workspace, trial_path
from .lookup import SweepLocation
from .records import Sweep


class NotKept(Damaged):
    """A trial's checkpoint is not there."""


def sweep_pack(workspace: Workspace, sweep: Sweep, moved: str | None = None) -> tuple[str, Pack]:
    """Find the pack that a sweep ran on, by its digest, and return its location with it.

    If the user has said where it has `moved`, only that place is tried.
    """
    if moved is not None:
        return moved, open_pack(moved, workspace.cache, sweep.record.pack_digest)
    digest, name = sweep.record.pack_digest, Path(sweep.record.pack).name
    places = (
        workspace.packs / name,  # where `run` puts it, wherever the workspace is now
        sweep.record.pack,
        workspace.root / name,
        workspace.root.parent / name,  # the folder that holds both may have moved
        SweepLocation.of_sweep(workspace, sweep).pack(digest),
    )
    for location in map(str, places):
        with suppress(InputError, PermissionError):
            return location, open_pack(location, workspace.cache, digest)
    raise InputError(
        f"{sweep.record.pack} does not hold the pack that {sweep.name!r} ran on (digest "
        f"{digest[:12]}). Say where that pack is with --pack."
    )


def fetch_checkpoint(
    workspace: Workspace, sweep: Sweep, number: int, target: Path, device: torch.device
) -> Model:
    """Copy a trial's model, which a live driver may delete at any time, and load the copy.

    It raises `Damaged` unless that is the very model that the sweep recorded.
    """
    folder = SweepLocation.of_sweep(workspace, sweep).folder / trial_path(number)
    with explain_storage_errors(folder):
        files = model_contents(folder)
    params, digest = sweep.trials[number].params, sweep.record.pack_digest
    return load_trial(files, folder, params, digest, target, device)


def model_contents(folder: Folder) -> dict[str, bytes]:
    """Read whichever of a model's two files are in a folder."""
    return {name: data for name in (WEIGHTS, CARD) if (data := folder.read(name)) is not None}


def load_trial(
    files: Mapping[str, bytes],
    source: Folder,
    params: Mapping[str, Value],
    pack_digest: str,
    target: Path,
    device: torch.device,
) -> Model:
    """Load a trial's model from the files that were read in `source`, via a copy in `target`."""
    if len(files) < 2:
        raise NotKept(f"Its checkpoint is not kept in {source}, or is not whole.")
    LocalFolder(target).write(files)
    try:
        _require_trial(read_card(target), params, pack_digest, source)
        return load_model(target, device)
    except InputError as error:
        raise type(error)(str(error).replace(str(target), str(source))) from None


def _require_trial(card: Card, params: Mapping[str, Value], digest: str, folder: Folder) -> None:
    record = training_record(card)
    if record.pack_digest != digest:
        raise Damaged(
            f"{folder} was trained on the pack {record.pack_digest[:12]}, and not on the sweep's "
            f"{digest[:12]}, so its scores do not compare."
        )
    for key, value in ({"method": card.method} | card.settings | record.settings).items():
        if key not in Runtime.model_fields and params.get(key, value) != value:
            raise Damaged(f"{folder} holds another trial's model, with {key}={value}.")

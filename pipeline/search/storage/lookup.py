"""Finding a sweep: its study in the workspace, and the rest there too or in `--storage`."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from ....models.errors import Damaged, InputError, listing, suggest
from ...data.storage import LocalFolder, explain_storage_errors, open_folder
from ...workspace import STUDY, SWEEPS, Workspace
from ..study.records import Sweep
from ..study.sqlite_file import read_study
from .lease import read_lease
from .location import SweepLocation

log = logging.getLogger(__name__)


def locate_sweep(
    workspace: Workspace, name: str, storage: str | None
) -> tuple[SweepLocation, Sweep | None]:
    """The sweep's location, and the workspace's own study of it, which names its storage."""
    study = workspace.study(name)
    try:
        local = read_study(study, thorough=bool(storage)) if study.is_file() else None
    except Damaged:
        location = SweepLocation.of(workspace, name, storage)
        with explain_storage_errors(location.root):
            if location.storage and STUDY in location.folder.names():
                return location, None
        raise
    storage = storage or (local.record.storage if local else None)
    return SweepLocation.of(workspace, name, storage), local


def latest_study(location: SweepLocation, local: Sweep | None) -> tuple[Sweep | None, bytes | None]:
    """The later of the workspace's study and the stored one; with its bytes, if the stored."""
    if location.storage is None:
        return local, None
    if (data := location.folder.read(STUDY)) is None:
        if local and local.trials:
            raise InputError(_not_there(location, local))
        return local, None
    try:
        with tempfile.TemporaryDirectory() as scratch:
            (LocalFolder(Path(scratch)) / location.name).write({STUDY: data})
            stored = read_study(Path(scratch, location.name, STUDY), thorough=True)
    except Damaged:
        lease = read_lease(location.folder)
        if local and lease and lease.id in local.record.leases:
            return local, None  # this workspace drove it last, so nothing is lost
        raise Damaged(
            f"The study of the sweep {location.name!r} is damaged: {location.folder / STUDY}. "
            "Resume the sweep from the workspace that ran it last, which writes the study again."
        ) from None
    if local and local.trials and local.record.id != stored.record.id:
        raise InputError(
            f"The workspace and {location.root} hold different sweeps named {location.name!r}. "
            "Give another --workspace to use the stored one."
        )
    # A study lists the lease of each driver that wrote it. The stored copy is the later one only
    # if it lists a driver that the workspace's does not; otherwise it is equal, or seconds behind.
    if not local or not set(stored.record.leases) <= set(local.record.leases):
        return stored, data
    if local.record.storage != location.storage and local.trials != stored.trials:
        raise InputError(_not_there(location, local))
    return local, None


def _not_there(location: SweepLocation, local: Sweep) -> str:
    was = local.record.storage or "the workspace"
    if was == location.storage:
        return (
            f"{location.root} no longer holds the sweep {location.name!r}. Give its new --storage."
        )
    return (
        f"The sweep {location.name!r} keeps its checkpoints in {was}. To move it, first copy "
        f"{SWEEPS}/{location.name} from there to {location.folder}."
    )


def find_sweep(workspace: Workspace, name: str, storage: str | None = None) -> Sweep | None:
    """A live or a dead sweep, as it stands."""
    location, local = locate_sweep(workspace, name, storage)
    with explain_storage_errors(location.root):
        sweep, lease = latest_study(location, local)[0], read_lease(location.folder)
    if sweep is None:
        return None
    sweep = replace(sweep, record=sweep.record.model_copy(update={"storage": location.storage}))
    if lease and lease.is_held:
        unfinished = {trial.number for trial in sweep.trials if trial.state == "unfinished"}
        running = {number: done for number, done in lease.running.items() if number in unfinished}
        return replace(sweep, running=running, driver=lease.holder)
    return sweep


def read_sweep(workspace: Workspace, name: str, storage: str | None = None) -> Sweep:
    if (sweep := find_sweep(workspace, name, storage)) is not None:
        return sweep
    names = sweep_names(workspace, storage)
    if workspace.comparison(name).is_file():
        own = listing((each for each in names if each.startswith(f"{name}-")), 3)
        raise InputError(f"{name!r} is a comparison. Give one of its sweeps, such as {own}.")
    remedy = suggest(name, names) if names else "Check --workspace and --storage."
    raise InputError(f"There is no sweep {name!r} in {storage or workspace.root}. {remedy}")


def read_sweep_or_local_copy(workspace: Workspace, name: str, storage: str | None = None) -> Sweep:
    """For display only: falls back on the workspace's study if storage is out of reach."""
    try:
        return read_sweep(workspace, name, storage)
    except InputError as error:
        if storage or not workspace.study(name).is_file():
            raise
        local = read_study(workspace.study(name))
        log.warning("%s This is the workspace's record of %r, which may be behind.", error, name)
        return replace(local, is_storage_unreachable=True)


def sweep_names(workspace: Workspace, storage: str | None) -> list[str]:
    if not storage:
        return workspace.sweep_names()
    sweeps = open_folder(storage) / SWEEPS
    with explain_storage_errors(sweeps):
        return [name for name in sweeps.names() if STUDY in (sweeps / name).names()]

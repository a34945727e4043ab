"""Finding a sweep: its study in the workspace, and the rest there too or in `--storage`."""

import logging
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from ...models.errors import InputError, suggest
from ..data.storage import Folder, LocalFolder, open_folder, reaching
from ..workspace import STUDY, SWEEPS, Workspace, check_name
from .lease import read_lease
from .records import Sweep
from .study_file import read_study

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Home:
    """Where a sweep's checkpoints and lease are. Storage is laid out as a workspace is."""

    root: Folder
    name: str
    storage: str | None  # None if the root is the workspace

    @classmethod
    def of(cls, workspace: Workspace, name: str, storage: str | None) -> "Home":
        own = LocalFolder(workspace.root)
        root = open_folder(storage) if storage else own
        return cls(root, check_name(name), None if root == own else str(root))

    @classmethod
    def of_sweep(cls, workspace: Workspace, sweep: Sweep) -> "Home":
        return cls.of(workspace, sweep.name, sweep.record.storage)

    @property
    def folder(self) -> Folder:
        return self.root / SWEEPS / self.name

    def pack(self, digest: str) -> Folder:
        return self.root / "packs" / digest


def locate(workspace: Workspace, name: str, storage: str | None) -> tuple[Home, Sweep | None]:
    """Also the workspace's own study, which remembers the storage that it was given."""
    study = workspace.study(name)
    local = read_study(study) if study.is_file() else None
    return Home.of(workspace, name, storage or (local.record.storage if local else None)), local


def current(home: Home, local: Sweep | None) -> tuple[Sweep | None, bytes | None]:
    """The later of the two studies, with the stored one's bytes if that is it."""
    if home.storage is None:
        return local, None
    if (data := home.folder.read(STUDY)) is None:
        if local and local.trials:
            raise InputError(_not_there(home, local))
        return local, None
    with tempfile.TemporaryDirectory() as scratch:
        (LocalFolder(Path(scratch)) / home.name).write({STUDY: data})
        stored = read_study(Path(scratch, home.name, STUDY))
    if local and local.trials and local.record.id != stored.record.id:
        raise InputError(
            f"The workspace and {home.root} hold different sweeps named {home.name!r}. Give "
            "another --workspace to use the stored one."
        )
    # A copy lags behind its own driver's study, and is ahead of any earlier driver's.
    if not local or not set(stored.record.leases) <= set(local.record.leases):
        return stored, data
    if local.record.storage != home.storage and local.trials != stored.trials:
        raise InputError(_not_there(home, local))
    return local, None


def _not_there(home: Home, local: Sweep) -> str:
    was = local.record.storage or "the workspace"
    if was == home.storage:
        return f"{home.root} no longer holds the sweep {home.name!r}. Give its new --storage."
    return (
        f"The sweep {home.name!r} keeps its checkpoints in {was}. To move it, first copy "
        f"{SWEEPS}/{home.name} from there to {home.folder}."
    )


def find_sweep(workspace: Workspace, name: str, storage: str | None = None) -> Sweep | None:
    """A live or a dead sweep, as it stands."""
    home, local = locate(workspace, name, storage)
    with reaching(home.root):
        sweep, lease = current(home, local)[0], read_lease(home.folder)
    if sweep is None:
        return None
    sweep = replace(sweep, record=sweep.record.model_copy(update={"storage": home.storage}))
    if lease and lease.is_held:
        unfinished = {trial.number for trial in sweep.trials if trial.state == "unfinished"}
        running = {number: done for number, done in lease.running.items() if number in unfinished}
        return replace(sweep, running=running, driver=lease.holder)
    return sweep


def read_sweep(workspace: Workspace, name: str, storage: str | None = None) -> Sweep:
    if (sweep := find_sweep(workspace, name, storage)) is not None:
        return sweep
    names = sweep_names(workspace, storage)
    remedy = suggest(name, names) if names else "Check --workspace and --storage."
    raise InputError(f"There is no sweep {name!r} in {storage or workspace.root}. {remedy}")


def last_known(workspace: Workspace, name: str, storage: str | None = None) -> Sweep:
    """For looking only: the workspace's own study will do when its storage is out of reach."""
    try:
        return read_sweep(workspace, name, storage)
    except InputError as error:
        if storage or not workspace.study(name).is_file():
            raise
        local = read_study(workspace.study(name))
        log.warning("%s This is the workspace's record of %r, which may be behind.", error, name)
        return replace(local, is_unsure=True)


def sweep_names(workspace: Workspace, storage: str | None) -> list[str]:
    if not storage:
        return workspace.sweep_names()
    sweeps = open_folder(storage) / SWEEPS
    with reaching(sweeps):
        return [name for name in sweeps.names() if STUDY in (sweeps / name).names()]

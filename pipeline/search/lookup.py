"""Finding a sweep, in the workspace or in `--storage`, and reading its study without Optuna."""

import json
import logging
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ...models.errors import Damaged, InputError, listing, suggest
from ...models.files import parse_versioned
from ...models.migrations import SWEEP_STEPS
from ..data.storage import Folder, LocalFolder, explain_storage_errors, open_folder
from ..workspace import STUDY, SWEEPS, TRIALS, Workspace, check_name
from .lease import live_lease, read_lease
from .records import Sweep, SweepRecord, TrialRecord

log = logging.getLogger(__name__)

RECORD = "fewsweep"  # the user attribute, of the study and of each trial
_OUT_OF_REACH = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN)


@dataclass(frozen=True)
class SweepLocation:
    """Where a sweep's checkpoints and lease are. Storage is laid out as a workspace is."""

    root: Folder
    name: str
    storage: str | None  # None if the root is the workspace

    @classmethod
    def of(cls, workspace: Workspace, name: str, storage: str | None) -> "SweepLocation":
        own = LocalFolder(workspace.root)
        root = open_folder(storage) if storage else own
        return cls(root, check_name(name), None if root == own else str(root))

    @classmethod
    def of_sweep(cls, workspace: Workspace, sweep: Sweep) -> "SweepLocation":
        return cls.of(workspace, sweep.name, sweep.record.storage)

    @property
    def folder(self) -> Folder:
        return self.root / SWEEPS / self.name

    def pack(self, digest: str) -> Folder:
        return self.root / "packs" / digest


def read_study(path: Path, thorough: bool = False) -> Sweep:
    """Read a study's file. `thorough` also checks Optuna's own tables, which only a driver uses."""
    name = path.parent.name
    try:
        with closing(sqlite3.connect(path, timeout=30)) as database:
            if thorough and database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError
            database.execute("BEGIN")  # both tables as they were at one moment
            query = "SELECT value_json FROM {0}_user_attributes WHERE key = ? ORDER BY {0}_id"
            study, trials = (
                database.execute(query.format(kind), [RECORD]).fetchall()
                for kind in ("study", "trial")
            )
        record = parse_versioned(SweepRecord, json.loads(study[0][0]), path, SWEEP_STEPS)
        records = tuple(TrialRecord.model_validate_json(json.loads(text)) for (text,) in trials)
    except (sqlite3.DatabaseError, IndexError, ValueError, TypeError, Damaged) as error:
        if getattr(error, "sqlite_errorcode", None) in _OUT_OF_REACH:
            raise InputError(f"Cannot read {path}: {error}.") from error
        raise Damaged(
            f"The study of the sweep {name!r} is damaged: {path}. If the sweep ran with --storage, "
            "give that, and the copy there is used. If not, restore the file or give a new --name. "
            f"The folders in {path.with_name(TRIALS)} are still models that can be exported."
        ) from error
    return Sweep(name, record, records)


def remove_study(path: Path) -> None:
    """Delete a study with its journal, which SQLite would apply to the next file of that name."""
    path.unlink(missing_ok=True)
    path.with_name(f"{path.name}-journal").unlink(missing_ok=True)


def study_bytes(path: Path) -> bytes:
    """Make a consistent copy of a study that is being written."""
    with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(":memory:")) as copy:
        live.backup(copy)
        return copy.serialize()


def locate_sweep(
    workspace: Workspace, name: str, storage: str | None
) -> tuple[SweepLocation, Sweep | None]:
    """Return a sweep's location, and the workspace's own study of it, which names its storage."""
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
    """Return the later of the workspace's study and the stored one, with the stored one's bytes.

    The bytes are None if the workspace's study is the later.
    """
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
    """Return a sweep as it stands, whether or not it is running, or None if there is none."""
    location, local = locate_sweep(workspace, name, storage)
    with explain_storage_errors(location.root):
        sweep, lease = latest_study(location, local)[0], live_lease(location.folder)
    if sweep is None:
        return None
    sweep = replace(sweep, record=sweep.record.model_copy(update={"storage": location.storage}))
    if lease:
        unfinished = {trial.number for trial in sweep.trials if trial.state == "unfinished"}
        running = {number: done for number, done in lease.running.items() if number in unfinished}
        return replace(sweep, running=running, driver=lease.holder)
    return sweep


def read_sweep(workspace: Workspace, name: str, storage: str | None = None) -> Sweep:
    """Return a sweep as it stands, or refuse its name and suggest another."""
    if (sweep := find_sweep(workspace, name, storage)) is not None:
        return sweep
    names = sweep_names(workspace, storage)
    if workspace.comparison(name).is_file():
        own = listing((each for each in names if each.startswith(f"{name}-")), 3)
        raise InputError(f"{name!r} is a comparison. Give one of its sweeps, such as {own}.")
    remedy = suggest(name, names) if names else "Check --workspace and --storage."
    raise InputError(f"There is no sweep {name!r} in {storage or workspace.root}. {remedy}")


def read_sweep_or_local_copy(workspace: Workspace, name: str, storage: str | None = None) -> Sweep:
    """Read a sweep for display, from the workspace's study if its storage is out of reach."""
    try:
        return read_sweep(workspace, name, storage)
    except InputError as error:
        if storage or not workspace.study(name).is_file():
            raise
        local = read_study(workspace.study(name))
        log.warning("%s This is the workspace's record of %r, which may be behind.", error, name)
        return replace(local, is_storage_unreachable=True)


def sweep_names(workspace: Workspace, storage: str | None) -> list[str]:
    """List the sweeps in storage, or else those in the workspace."""
    if not storage:
        return workspace.sweep_names()
    return folders_holding(open_folder(storage) / SWEEPS, STUDY)


def folders_holding(parent: Folder, file: str) -> list[str]:
    """Name the folders in `parent` that hold a file of this name."""
    with explain_storage_errors(parent):
        return [name for name in parent.names() if file in (parent / name).names()]

"""Opening MLflow: the workspace's SQLite file, unless the environment names other stores."""

import logging
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import mlflow.store.db_migrations
import sqlalchemy
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from mlflow import MlflowClient
from sqlalchemy.exc import SQLAlchemyError

from ...models.errors import Damaged, FewsweepError, InputError, StorageError
from ...models.files import partial_name
from ..workspace import Workspace, sqlite_uri

log = logging.getLogger(__name__)


SWEEP_TAG = "fewsweep.sweep"
DIGEST_TAG = "fewsweep.pack_digest"
LONGEST_TAG = 5000  # in characters, for the strictest store

_TRACKING, _REGISTRY = "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")

# Our own table in a SQLite file: which MLflow brought it to which revision of the schema.
_UPGRADES = "fewsweep_upgrades"

# A user may keep experiments of their own in the same file, with artifacts elsewhere.
_OUR_LOCATIONS = """
    SELECT artifact_location FROM experiments WHERE EXISTS (
        SELECT 1 FROM runs JOIN tags USING (run_uuid)
        WHERE runs.experiment_id = experiments.experiment_id AND key = 'fewsweep.sweep')
"""
_LOCATION = re.compile(r"file://.*/artifacts/(?P<name>[^/]+)")
_COLUMNS = (
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("experiments", "artifact_location"),
)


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


def sqlite_path(uri: str) -> Path | None:
    file = sqlalchemy.make_url(uri).database if uri.startswith("sqlite") else None
    return Path(file).resolve() if file else None


def require_schema(uri: str, may_be_new: bool) -> None:
    """Check that this MLflow can open a database, which it would otherwise upgrade unasked.

    An earlier SQLite file is upgraded, and a copy of it is kept. Any other mismatch is refused.
    """
    if (path := sqlite_path(uri)) is None:
        _require_servers_schema(uri)
    elif not may_be_new or (path.exists() and path.stat().st_size):
        revision, upgrades = _read_file(path)
        if revision not in _revisions():
            raise _too_new(str(path), upgrades.get(revision), _latest_copy(path))
        if revision != _revisions()[0]:
            _upgrade(path)
        elif revision not in upgrades:
            _record_upgrade(path)


@cache
def _revisions() -> list[str]:
    """List the schema's revisions that this MLflow knows, with the latest first."""
    scripts = ScriptDirectory(mlflow.store.db_migrations.__path__[0])
    return [script.revision for script in scripts.walk_revisions()]


def _read_file(path: Path) -> tuple[str, dict[str, str]]:
    upgrades: dict[str, str] = {}
    try:
        with closing(sqlite3.connect(path, timeout=30)) as database:
            if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError
            (revision,) = database.execute("SELECT version_num FROM alembic_version").fetchone()
            with suppress(sqlite3.OperationalError):
                upgrades |= database.execute(f"SELECT revision, mlflow FROM {_UPGRADES}")
    except (sqlite3.DatabaseError, TypeError) as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
        if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            raise StorageError(f"Cannot read {path}: {error}.") from error
        raise Damaged(
            f"{path} is damaged. Restore it, or move it away: `fewsweep sweep --name NAME` then "
            "rebuilds a sweep's runs, and `fewsweep promote NAME` its champion. Earlier champions "
            "are still model folders, under artifacts/NAME/*/artifacts/models."
        ) from error
    return revision, upgrades


def _upgrade(path: Path) -> None:
    """Upgrade a copy, and write it back in one transaction. MLflow's own upgrade takes many."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    kept = path.with_name(f"{path.stem}-before-{mlflow.__version__}-{stamp}{path.suffix}")
    before, after = partial_name(path), partial_name(path)
    try:
        for copy in (before, after):
            _copy(path, copy)
        command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", sqlite_uri(after)]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise FewsweepError(f"MLflow cannot upgrade {path}, which is unchanged. {cause}")
        _record_upgrade(after)
        before.replace(kept)
        _copy(after, path)
    finally:
        before.unlink(missing_ok=True)
        after.unlink(missing_ok=True)
    log.warning(
        f"{path} is upgraded for MLflow {mlflow.__version__}, so an earlier MLflow can no longer "
        f"open it. {kept.name} is a copy from before."
    )


def _copy(source: Path, target: Path) -> None:
    with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)


def _record_upgrade(path: Path) -> None:
    with closing(sqlite3.connect(path, timeout=30)) as database, database:
        database.execute(f"CREATE TABLE IF NOT EXISTS {_UPGRADES} (revision TEXT, mlflow TEXT)")
        row = _revisions()[0], mlflow.__version__
        database.execute(f"INSERT INTO {_UPGRADES} VALUES (?, ?)", row)


def _latest_copy(path: Path) -> Path | None:
    copies = (p for p in path.parent.iterdir() if p.name.startswith(f"{path.stem}-before-"))
    return max(copies, key=lambda copy: copy.stat().st_mtime, default=None)


def _too_new(database: str, version: str | None, copy: Path | None = None) -> InputError:
    writer = f"MLflow {version}" if version else "a later MLflow"
    wanted = f"mlflow=={version}" if version else "--upgrade mlflow"
    other = f" Or put back {copy.name}, which lacks what was added since." if copy else ""
    return InputError(
        f"{database} is in the format of {writer}, and this is {mlflow.__version__}. Run `pip "
        f"install {wanted}`.{other}"
    )


def _require_servers_schema(uri: str) -> None:
    """Check a database server's schema. It may be shared, so it is never upgraded."""
    name = uri.partition(":")[0] + "://" + uri.rpartition("@")[2].rpartition("://")[2]
    name = f"The database {name.partition('?')[0]}"  # without a password
    try:
        with sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect() as connection:
            revision = MigrationContext.configure(connection).get_current_revision()
    except ModuleNotFoundError as error:
        raise InputError(f"{name} needs its driver. Run `pip install {error.name}`.") from None
    except (SQLAlchemyError, ValueError) as error:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        raise FewsweepError(f"{name} cannot be reached: {cause}") from None
    if revision and revision not in _revisions():
        raise _too_new(name, None)
    if revision and revision != _revisions()[0]:
        raise InputError(
            f"{name} is in the format of an earlier MLflow than {mlflow.__version__}. Install that "
            "one. Or back it up and run `mlflow db upgrade`, after which all its users need this."
        )


def relocate(workspace: Workspace) -> None:
    """Update MLflow's absolute paths in a workspace that was copied, renamed or unzipped.

    It takes one transaction, and writes nothing to the old place, which may be the original.
    """
    with closing(sqlite3.connect(workspace.mlflow_db, timeout=30)) as database, database:
        for (old,) in database.execute(_OUR_LOCATIONS).fetchall():
            if found := _LOCATION.fullmatch(old):
                new = f"{workspace.artifacts.as_uri()}/{found['name']}"
                if new != old:
                    _move(database, old, new)


def _move(database: sqlite3.Connection, old: str, new: str) -> None:
    for table, column in _COLUMNS:
        query = f"SELECT rowid, {column} FROM {table} WHERE instr({column} || '/', ?) = 1"
        for row, uri in database.execute(query, [f"{old}/"]).fetchall():
            moved = new + uri.removeprefix(old)
            if table != "experiments":
                _bring_along(local_folder(uri), local_folder(moved))
            database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [moved, row])


def _bring_along(old: Path, new: Path) -> None:
    """Copy files that are only in the old place. The first release went on writing there."""
    if not new.exists() and os.access(old, os.R_OK | os.X_OK):
        partial = partial_name(new)
        try:
            shutil.copytree(old, partial)
            partial.replace(new)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def local_folder(uri: str) -> Path:
    return Path(unquote(uri.removeprefix("file://")))

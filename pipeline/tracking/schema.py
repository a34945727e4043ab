"""Whether this MLflow can open a database. Left alone, it upgrades one without a word."""

import logging
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import mlflow.store.db_migrations
import sqlalchemy
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.exc import SQLAlchemyError

from ...models.errors import Damaged, FewsweepError, InputError, StorageError
from ...models.files import partial_name
from ..workspace import sqlite_uri

log = logging.getLogger(__name__)

# Our own table in a SQLite file: which MLflow brought it to which revision of the schema.
_UPGRADES = "fewsweep_upgrades"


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

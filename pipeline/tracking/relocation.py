"""MLflow records absolute paths. These follow a workspace that was copied, renamed or unzipped."""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from ...models.files import partial_name
from ..workspace import Workspace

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

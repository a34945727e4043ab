"""A study's SQLite file, read without Optuna, which takes longer to import than `status` may."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from ....models.errors import Damaged, InputError
from ....models.files import parse_versioned
from ...workspace import TRIALS
from .records import Sweep, SweepRecord, TrialRecord

RECORD = "fewsweep"  # the user attribute, of the study and of each trial
_OUT_OF_REACH = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN)


def read_study(path: Path, thorough: bool = False) -> Sweep:
    """`thorough` also checks Optuna's own tables, which only a driver reads."""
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
        record = parse_versioned(SweepRecord, json.loads(study[0][0]), path)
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
    """A consistent copy of a study that is being written."""
    with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(":memory:")) as copy:
        live.backup(copy)
        return copy.serialize()

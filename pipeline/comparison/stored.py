"""A comparison's stored files: its record, in the workspace or `--storage`, and its repeat file."""

import json
import os
from pathlib import Path

import yaml

from ...models.errors import Damaged, InputError
from ...models.files import parse_versioned
from ..data.storage import Folder, explain_storage_errors
from ..search.lease import live_lease
from ..search.lookup import SweepLocation, find_sweep, folders_holding
from ..search.records import Sweep
from ..workspace import COMPARISON, COMPARISONS, Workspace
from .records import ComparisonRecord, ComparisonState, Design

REPEAT_FILE = "repeat.yaml"
_MAX_BYTES = 20_000_000
_FORMAT = f"format: {Design.model_fields['format'].default}"
_HEADER = "# `fewsweep compare THIS_FILE --name NAME --out DIR` trains the final runs again.\n"


def comparison_folder(workspace: Workspace, name: str, storage: str | None) -> Folder:
    """Return the folder of a comparison's record and lease."""
    return SweepLocation.of(workspace, name, storage).root / COMPARISONS / name


def comparison_names(workspace: Workspace, storage: str | None) -> list[str]:
    """List the comparisons in storage, or else those in the workspace."""
    root = SweepLocation.of(workspace, COMPARISONS, storage).root
    return folders_holding(root / COMPARISONS, COMPARISON)


def find_record(workspace: Workspace, name: str, storage: str | None) -> ComparisonRecord | None:
    """Read a comparison's record. If it has storage, the copy there is the later one."""
    record = _read(comparison_folder(workspace, name, storage))
    if storage is None and record and record.storage:
        return find_record(workspace, name, record.storage)
    if record is None and storage:
        record = _read(comparison_folder(workspace, name, None))
    if record:
        record.storage = SweepLocation.of(workspace, name, storage).storage
    return record


def _read(folder: Folder) -> ComparisonRecord | None:
    with explain_storage_errors(folder):
        if (text := folder.read(COMPARISON)) is None:
            return None
    try:
        return parse_versioned(ComparisonRecord, text, folder / COMPARISON)
    except Damaged as error:
        raise Damaged(
            f"{error} Delete it, and run `compare` again. Its sweeps are kept, so only the test "
            "classes are scored anew."
        ) from None


def find_sweeps(workspace: Workspace, record: ComparisonRecord) -> dict[str, Sweep]:
    """Read those sweeps of a comparison's present cells that exist."""
    searches = map(record.search, record.cells)
    finals = (runs.sweep for cell in record.cells for runs in record.distinct_final_runs(cell))
    found = (find_sweep(workspace, name, record.storage) for name in (*searches, *finals))
    return {sweep.name: sweep for sweep in found if sweep}


def find_comparison(workspace: Workspace, name: str, storage: str | None) -> ComparisonState | None:
    """Return a comparison as it stands, whether or not it is running, or None if there is none."""
    if (record := find_record(workspace, name, storage)) is None:
        return None
    lease = live_lease(comparison_folder(workspace, name, record.storage))
    driver = lease.holder if lease else None
    return ComparisonState(name, record, find_sweeps(workspace, record), driver)


def is_repeat_file(path: Path) -> bool:
    """Say whether a file is a repeat file, and not a comparison that a user wrote."""
    with path.open("rb") as file:
        return _FORMAT.encode() in file.read(_MAX_BYTES)


def repeat_file(design: Design, folder: Path) -> str:
    """Write out a design for `folder`. Its only local paths lead from there to the packs."""
    fields = design.model_dump(mode="json", include=set(Design.model_fields), exclude_none=True)
    for pack in fields["packs"].values():
        if "://" not in pack["location"]:
            pack["location"] = os.path.relpath(pack["location"], folder)
    return _HEADER + yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)


def read_repeat_file(path: Path) -> Design:
    """Read the design from which a comparison's final runs are trained again."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"it is over {_MAX_BYTES:,} bytes, the limit for a repeat file.")
    text = json.dumps(yaml.safe_load(path.read_bytes()), default=str)
    design = parse_versioned(Design, text, path.name)
    named = {cell.pack for cell in design.cells} | {n for pair in design.transfer for n in pair}
    chosen = (
        (cell, params)
        for cell in design.cells
        for params in ((cell.choice.tuned, cell.choice.untuned) if cell.choice else ())
    )
    if (
        not named <= design.packs.keys()
        or not all(cell.choice or cell.failure for cell in design.cells)
        or any((p.get("method"), p.get("shot")) != (c.method, c.shot) for c, p in chosen)
    ):
        raise Damaged("its cells do not agree with its packs or their settings. Restore it.")
    return design


def pack_places(location: str, folder: Path) -> list[str]:
    """List the places to look for a repeat file's pack, since the file may have been passed on."""
    if "://" in location:
        return [location]
    name = Path(location).name
    return [str(folder / location), str(folder / name), name]

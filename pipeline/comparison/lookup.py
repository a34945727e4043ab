"""Finding a comparison, in the workspace or in `--storage`."""

from ...models.errors import Damaged
from ...models.files import parse_versioned
from ..data.storage import Folder, explain_storage_errors
from ..search.storage.lease import read_lease
from ..search.storage.location import SweepLocation
from ..search.storage.lookup import find_sweep
from ..search.study.records import Sweep
from ..workspace import COMPARISON, COMPARISONS, Workspace
from .records import ComparisonRecord
from .state import ComparisonState


def comparison_folder(workspace: Workspace, name: str, storage: str | None) -> Folder:
    return SweepLocation.of(workspace, name, storage).root / COMPARISONS / name


def comparison_names(workspace: Workspace, storage: str | None) -> list[str]:
    folder = SweepLocation.of(workspace, COMPARISONS, storage).root / COMPARISONS
    with explain_storage_errors(folder):
        return [name for name in folder.names() if COMPARISON in (folder / name).names()]


def find_record(workspace: Workspace, name: str, storage: str | None) -> ComparisonRecord | None:
    """Storage has the later one, since its lease is there. The workspace's names that storage."""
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
    """Those that its present cells have."""
    searches = map(record.search, record.cells)
    finals = (runs.sweep for cell in record.cells for runs in record.distinct_final_runs(cell))
    found = (find_sweep(workspace, name, record.storage) for name in (*searches, *finals))
    return {sweep.name: sweep for sweep in found if sweep}


def find_comparison(workspace: Workspace, name: str, storage: str | None) -> ComparisonState | None:
    if (record := find_record(workspace, name, storage)) is None:
        return None
    folder = comparison_folder(workspace, name, record.storage)
    with explain_storage_errors(folder):
        lease = read_lease(folder)
    driver = lease.holder if lease and lease.is_held else None
    return ComparisonState(name, record, find_sweeps(workspace, record), driver)

"""Becoming a comparison's one driver, and keeping its record."""

import hashlib
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from ...models.errors import FewsweepError, InputError
from ..data.storage import explain_storage_errors
from ..search.background_writer import BackgroundWriter
from ..search.storage.lease import already_running, holds_lease, read_lease, take_lease
from ..search.storage.location import SweepLocation
from ..search.storage.lookup import find_sweep
from ..workspace import COMPARISON, Workspace, plain_name
from .lookup import comparison_folder, find_record
from .records import Cell, ComparisonRecord, Design
from .state import ComparisonState

_LONGEST_NAME = 64  # of a search, which leaves room for `-seeds-DIGEST`


class RecordSync(BackgroundWriter[ComparisonState]):
    """Renews the lease, and writes the record to storage and to the workspace."""

    def __init__(self, workspace: Workspace, name: str, storage: str | None) -> None:
        self.folder = comparison_folder(workspace, name, storage)
        super().__init__(f"The comparison's folder {self.folder}")
        self._local = comparison_folder(workspace, name, None)
        with explain_storage_errors(self.folder):
            self.lease = take_lease(self.folder, f"comparison {name!r}")
        self.is_replaced = False
        self._saved: ComparisonRecord | None = None

    def write(self, state: ComparisonState, last: bool) -> None:
        self.is_replaced = self.is_replaced or not holds_lease(self.folder, self.lease.id)
        if self.is_replaced:
            return
        if state.record is not self._saved:
            for folder in dict.fromkeys([self.folder, self._local]):
                folder.write({COMPARISON: state.record.model_dump_json().encode()})
            self._saved = state.record
        self.lease.write(self.folder, {}, released=last)


@contextmanager
def lock_comparison(workspace: Workspace, state: ComparisonState) -> Iterator[RecordSync]:
    name, storage = state.name, state.record.storage
    with ExitStack() as stack:
        lock = FileLock(workspace.comparison(name).with_name("driver.lock"))
        try:
            stack.enter_context(lock.acquire(timeout=0))
        except Timeout:
            lease = read_lease(comparison_folder(workspace, name, storage))
            raise InputError(already_running(f"comparison {name!r}", lease)) from None
        sync = RecordSync(workspace, name, storage)
        sync.write(state, last=False)
        sync(state)
        yield stack.enter_context(sync)
    if sync.is_replaced:
        raise FewsweepError(f"This driver stopped: another has taken over {sync.folder}.")


def next_record(
    workspace: Workspace, name: str, design: Design, storage: str | None
) -> ComparisonRecord:
    """The design, with all that earlier launches under this name have paid for."""
    before = find_record(workspace, name, storage)
    storage = before.storage if before else SweepLocation.of(workspace, name, storage).storage
    if not before and find_sweep(workspace, name, storage):
        raise InputError(f"{name!r} is a sweep here. Give the comparison another --name.")
    for label, pack in design.packs.items():
        if before and (was := before.packs.get(label, pack)).digest != pack.digest:
            raise InputError(
                f"The comparison {name!r} ran on another pack {label!r} ({was.location}, digest "
                f"{was.digest[:12]}). Put that back, or give the new pack another name in the file."
            )
    record = ComparisonRecord(
        **dict(design),
        id=before.id if before else uuid.uuid4().hex,
        started=before.started if before else time.time(),
        storage=storage,
        searches=before.searches if before else {},
        readings=before.readings if before else {},
    )
    for cell in record.cells:
        if record.key(cell) not in record.searches:
            record.searches[record.key(cell)] = _search_name(workspace, name, record, cell)
    return record


def _search_name(workspace: Workspace, name: str, record: ComparisonRecord, cell: Cell) -> str:
    """Such as `paper-birds-1shot-ndpnet`, with a digest where that is too long or is taken."""
    plain = plain_name(f"{name}-{cell.pack}-{cell.shot}shot-{cell.method}")
    found = find_sweep(workspace, plain, record.storage)
    is_taken = plain.lower() in map(str.lower, record.searches.values()) or (
        found and found.record.comparison != name
    )
    if len(plain.encode()) <= _LONGEST_NAME and not is_taken:
        return plain
    digest = hashlib.sha256(f"{name}/{record.key(cell)}".encode()).hexdigest()[:8]
    return f"{plain[: _LONGEST_NAME - 9]}-{digest}"

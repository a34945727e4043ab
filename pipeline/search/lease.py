"""One driver at a time for a sweep or a comparison. It holds a lease, and keeps renewing it."""

import logging
import os
import socket
import time
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil
from filelock import FileLock, Timeout
from pydantic import BaseModel

from ...models.errors import Damaged, FewsweepError, InputError, StorageError
from ...models.files import parse_versioned
from ..data.storage import Folder, explain_storage_errors
from .background_writer import BackgroundWriter, Written
from .records import Sweep

log = logging.getLogger(__name__)

LEASE = "lease.json"
LAPSE_SECONDS = 30.0


class Lease(BaseModel, frozen=True):
    version: int = 1
    id: str
    host: str
    pid: int
    renewed: float
    released: bool = False
    running: dict[int, int] = {}  # as in `Sweep`, for `status`

    @property
    def holder(self) -> str:
        return f"process {self.pid} on {self.host}"

    @property
    def is_held(self) -> bool:
        if self.released or time.time() - self.renewed > LAPSE_SECONDS:
            return False
        if self.host != socket.gethostname():
            return True
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        return False

    def write(self, folder: Folder, running: dict[int, int], released: bool = False) -> None:
        renewal = {"renewed": time.time(), "running": running, "released": released}
        folder.write({LEASE: self.model_copy(update=renewal).model_dump_json().encode()})


def read_lease(folder: Folder) -> Lease | None:
    """Read a folder's lease. A damaged one is nobody's, so the driver that held it stops."""
    with suppress(Damaged):
        if (text := folder.read(LEASE)) is not None:
            return parse_versioned(Lease, text, folder / LEASE)
    return None


def live_lease(folder: Folder) -> Lease | None:
    """Return a folder's lease if a driver is holding it."""
    with explain_storage_errors(folder):
        lease = read_lease(folder)
    return lease if lease and lease.is_held else None


def holds_lease(folder: Folder, lease_id: str) -> bool:
    """Say whether this lease still stands. A driver and its workers ask before every write."""
    lease = read_lease(folder)
    return lease is not None and lease.id == lease_id and not lease.released


def take_lease(folder: Folder, what: str) -> Lease:
    """Take a folder's lease. If another driver holds it, wait for it to lapse or be renewed."""
    first = seen = read_lease(folder)
    deadline = time.monotonic() + LAPSE_SECONDS  # by our clock, since the holder's may differ
    has_warned = False
    while seen and seen.is_held and time.monotonic() < deadline:
        if seen != first:
            raise _already_running(what, seen)
        time.sleep(0.5)
        if not has_warned and deadline - time.monotonic() < LAPSE_SECONDS - 5:
            has_warned = True
            log.warning("Waiting for the lease of %s to lapse.", seen.holder)
        seen = read_lease(folder)
    lease = Lease(id=uuid.uuid4().hex, host=socket.gethostname(), pid=os.getpid(), renewed=0)
    lease.write(folder, {})
    return lease


def _already_running(what: str, lease: Lease | None) -> InputError:
    holder = f", in {lease.holder}" if lease else ""
    return InputError(f"The {what} is already running{holder}. Stop that, or give another --name.")


class LeaseKeeper(BackgroundWriter[Written]):
    """Saves the latest state in a folder and renews the lease, for as long as that is ours."""

    def __init__(self, folder: Folder, lease: Lease) -> None:
        super().__init__(f"The folder {folder}")
        self.folder, self.lease = folder, lease
        self.is_replaced = False  # by another driver, after the lease lapsed

    @abstractmethod
    def save(self, state: Written, /) -> None:
        """Save whatever has changed since the last call."""

    def write(self, state: Written, last: bool) -> None:
        try:
            if self.holds_lease():
                self.save(state)
        finally:
            if self.holds_lease():
                running = state.running if isinstance(state, Sweep) else {}
                self.lease.write(self.folder, running, released=last)

    def holds_lease(self) -> bool:
        """Read the lease again. It may have lapsed during a write that stalled."""
        self.is_replaced = self.is_replaced or not holds_lease(self.folder, self.lease.id)
        return not self.is_replaced


Keeper = TypeVar("Keeper", bound=LeaseKeeper[Any])


@contextmanager
def become_driver(
    what: str, record: Path, folder: Folder, begin: Callable[[Lease], Keeper]
) -> Iterator[Keeper]:
    """Lock the workspace's `record`, take the lease in `folder`, and run what `begin` makes of it.

    `what` is for messages, and is such as `sweep 'birds'`.
    """
    try:
        locked = FileLock(record.with_name("driver.lock")).acquire(timeout=0)
    except Timeout:
        raise _already_running(what, live_lease(folder)) from None
    with locked:
        with explain_storage_errors(folder):
            lease = take_lease(folder, what)
            try:
                keeper = begin(lease)
            except BaseException:
                with suppress(OSError, StorageError):
                    if holds_lease(folder, lease.id):
                        lease.write(folder, {}, released=True)
                raise
        with keeper:
            yield keeper
    if keeper.is_replaced:
        raise FewsweepError(
            f"This driver stopped: another has taken over {folder}, or it was deleted."
        )

"""One driver at a time. It holds a lease beside the checkpoints, and keeps renewing it."""

import logging
import os
import socket
import time
import uuid
from contextlib import suppress

import psutil
from pydantic import BaseModel

from ....models.errors import Damaged, InputError
from ....models.files import parse_versioned
from ...data.storage import Folder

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
    """A damaged lease is nobody's. A driver that held it finds that out, and stops."""
    with suppress(Damaged):
        if (text := folder.read(LEASE)) is not None:
            return parse_versioned(Lease, text, folder / LEASE)
    return None


def holds_lease(folder: Folder, lease_id: str) -> bool:
    """Checked before every write, so that a replaced driver and its workers change nothing."""
    lease = read_lease(folder)
    return lease is not None and lease.id == lease_id and not lease.released


def take_lease(folder: Folder, what: str) -> Lease:
    """Become the sweep's driver. A held lease is refused if it is renewed, or else outwaited."""
    first = seen = read_lease(folder)
    deadline = time.monotonic() + LAPSE_SECONDS  # by our clock, since the holder's may differ
    has_warned = False
    while seen and seen.is_held and time.monotonic() < deadline:
        if seen != first:
            raise InputError(already_running(what, seen))
        time.sleep(0.5)
        if not has_warned and deadline - time.monotonic() < LAPSE_SECONDS - 5:
            has_warned = True
            log.warning("Waiting for the lease of %s to lapse.", seen.holder)
        seen = read_lease(folder)
    lease = Lease(id=uuid.uuid4().hex, host=socket.gethostname(), pid=os.getpid(), renewed=0)
    lease.write(folder, {})
    return lease


def already_running(what: str, lease: Lease | None) -> str:
    """`what` is such as `sweep 'birds'`."""
    holder = f", in {lease.holder}" if lease and lease.is_held else ""
    return f"The {what} is already running{holder}. Stop that, or give another --name."

"""A worker's use of storage, which outlasts an outage and ends when the lease is lost."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from ....models.errors import InputError, StorageError
from ...data.storage import Files, open_folder
from ...workspace import trial_path
from ..storage.lease import holds_lease
from .messages import TrialJob

# A worker waits this long for storage to come back.
_OUTAGE_SECONDS = 600.0

T = TypeVar("T")


class LeasedFolder(Files):
    """A trial's folder, written only while this launch holds the sweep's lease."""

    def __init__(self, job: TrialJob) -> None:
        self._sweep, self._lease = open_folder(job.requirements.folder), job.requirements.lease
        self._folder = self._sweep / trial_path(job.number)

    def __str__(self) -> str:
        return str(self._folder)

    def read(self, name: str) -> bytes | None:
        return self._use(lambda: self._folder.read(name))

    def write(self, files: Mapping[str, bytes]) -> None:
        self._use(lambda: self._folder.write(files))

    def remove(self, name: str) -> None:
        self._use(lambda: self._folder.remove(name))

    def _use(self, action: Callable[[], T]) -> T:
        def while_ours() -> T:
            if not holds_lease(self._sweep, self._lease):
                raise StorageError(f"{self._sweep} is not shared, or another driver has taken it.")
            return action()

        return with_retries(self._folder, while_ours)


def with_retries(place: object, action: Callable[[], T]) -> T:
    deadline = time.monotonic() + _OUTAGE_SECONDS
    while True:
        try:
            return action()
        except InputError as error:
            raise StorageError(str(error)) from error
        except OSError as error:
            is_refusal = isinstance(error, PermissionError) or "ACCESS_DENIED" in str(error)
            if is_refusal or time.monotonic() > deadline:
                raise StorageError(f"Cannot use {place}: {error}") from error
            time.sleep(3)

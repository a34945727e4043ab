"""Putting a pack in its place: it is written under another name, and renamed when whole."""

import fcntl
import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...models.errors import InputError
from ...models.files import PARTIAL, partial_name
from .manifest import MANIFEST, Manifest, read_manifest


def replaceable_pack(folder: Path) -> Manifest | None:
    """The pack that is there now, if any. Anything else there is refused."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} exists and is not a pack. Give a new folder for the pack.")
    try:
        manifest = read_manifest(folder)
    except InputError as error:
        raise InputError(
            f"{error} It is not replaced: delete {folder}, or give a new folder for the pack."
        ) from None
    own = {MANIFEST, ".DS_Store", *(shard.file for shard in manifest.shards)}
    if foreign := sorted(e.name for e in folder.iterdir() if e.name.removeprefix("._") not in own):
        raise InputError(
            f"{folder} holds {foreign[0]}, which is no part of the pack and would be lost. "
            "Move it, or give a new folder for the pack."
        )
    return manifest


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, which then takes the place of `folder`."""
    for left in folder.parent.glob(f".{glob.escape(folder.name)}.{'[0-9a-f]' * 8}{PARTIAL}"):
        with suppress(OSError), _locked(left) as is_abandoned:
            if is_abandoned:
                _remove(left)
    new, old = partial_name(folder), partial_name(folder)
    new.mkdir(parents=True)
    try:
        with _locked(new):
            yield new
            replaceable_pack(folder)  # again, since packing may have taken an hour
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
    finally:
        _remove(new)
        _remove(old)


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Yields whether the lock was free. Some network file systems do not support locks."""
    handle, holds_lease = os.open(folder, os.O_RDONLY), False
    try:
        with suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            holds_lease = True
        yield holds_lease
    finally:
        os.close(handle)


def _remove(folder: Path) -> None:
    """Delete the manifest first, so that a kill cannot leave a pack that looks whole."""
    (folder / MANIFEST).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)

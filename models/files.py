"""What every stored format shares: whole files and folders, checksums and versioned JSON."""

import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from .errors import FREE_SPACE, Damaged, InputError, StorageError, is_full_disk, listing
from .migrations import Steps, migrate

Document = TypeVar("Document", bound=BaseModel)

PARTIAL = ".partial"

# While entries are moved into a folder that exists, this file in it lists them.
_JOURNAL = ".fewsweep-moving.json"
# A new volume, or the current folder, may hold these and still be empty to its user.
_CLUTTER = {"lost+found", ".DS_Store", ".gitkeep", "fewsweep-workspace", _JOURNAL}


def partial_name(path: Path) -> Path:
    """Make a hidden, unique name beside `path`, to write under before renaming."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")


def partials_of(path: Path) -> list[Path]:
    """List what is being written under `partial_name(path)`, or was left by a killed writer."""
    return list(path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}{PARTIAL}"))


def write_whole(contents: Mapping[Path, bytes]) -> None:
    """Write files by rename. None is replaced until all are on disk."""
    partials = {path: partial_name(path) for path in contents}
    try:
        for path, data in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with partials[path].open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path)
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise StorageError(f"Cannot write {path}: {error.strerror}. {FREE_SPACE}") from error
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def require_writable(folder: Path) -> None:
    """Refuse a folder that can be neither written in nor made."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise InputError(
            f"{nearest} is a file, where a folder is needed. Give another destination."
        )
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is read-only. Give another destination.")


def is_taken(folder: Path) -> bool:
    """Say whether anything is at `folder`, apart from clutter and a killed `new_folder`'s files."""
    if not folder.is_dir():
        return folder.exists()
    names = {entry.name for entry in folder.iterdir() if not entry.name.endswith(PARTIAL)}
    return bool(names - _CLUTTER) and not _unfinished_move(folder)


@contextmanager
def new_folder(target: Path, replaceable: Callable[[], Collection[str]] = tuple) -> Iterator[Path]:
    """Yield a path to make a folder at. If the block ends well, `target` gets its contents.

    A `target` that exists is filled and never renamed, since it may be a mount point or a shell's
    current folder. Of its entries, only those that `replaceable` names at the end are deleted.
    """
    require_writable(target)
    inside = target / "fewsweep"
    for left in partials_of(target) + partials_of(inside):
        with suppress(OSError), _locked(left, wait=False) as is_abandoned:
            if is_abandoned:
                shutil.rmtree(left)
    scratch = partial_name(inside if target.exists() else target)
    scratch.mkdir(parents=True)
    try:
        with _locked(scratch, wait=False):
            yield (made := scratch / "contents")
            if target.exists():
                with _locked(target, wait=True):
                    _move_into(target, made, replaceable())
            else:
                made.rename(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _move_into(target: Path, made: Path, replaceable: Collection[str]) -> None:
    """Move `made`'s entries into `target`, so that a kill leaves a folder that can be filled again.

    A JSON file marks each format as whole, so those are deleted first and moved in last.
    """

    def json_last(path: Path) -> tuple[bool, str]:
        return path.suffix == ".json", path.name

    unfinished = _unfinished_move(target)
    old = [
        entry
        for entry in sorted(target.iterdir(), key=json_last, reverse=True)
        if entry.name in replaceable or (unfinished and [entry.name, _stamp(entry)] in unfinished)
    ]
    new = sorted(made.iterdir(), key=json_last)
    staying = {entry.name for entry in target.iterdir() if entry not in old}
    if in_the_way := [entry.name for entry in new if entry.name in staying]:
        raise InputError(
            f"These files in {target} would be lost: {listing(in_the_way)}. Move them away, or "
            "give another destination."
        )
    journal = [[entry.name, _stamp(entry)] for entry in old + new]
    write_whole({target / _JOURNAL: json.dumps(journal).encode()})
    for entry in old:
        entry.rename(made.with_name(f"old-{entry.name}"))  # a folder too goes in one step
    for entry in new:
        entry.rename(target / entry.name)
    for path in (target / _JOURNAL, *partials_of(target / _JOURNAL)):
        path.unlink()


def _unfinished_move(folder: Path) -> list[list[str]]:
    """Read the names and stamps that a killed `_move_into` was moving, if it had not finished."""
    if not (folder / _JOURNAL).is_file():
        return []
    journal = json.loads((folder / _JOURNAL).read_bytes())
    return [] if (folder / journal[-1][0]).exists() else journal


def _stamp(entry: Path) -> str:
    """Describe a file or a folder in a way that an edit changes, and a rename does not."""
    files = (path.stat() for path in sorted([entry, *entry.rglob("*")]) if path.is_file())
    return " ".join(f"{status.st_size}@{status.st_mtime_ns}" for status in files)


@contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Lock a folder, and yield whether that worked. Some network file systems have no locks."""
    import fcntl  # late, because an exported model imports this module, perhaps on Windows

    handle, is_locked = os.open(folder, os.O_RDONLY), False
    try:
        with suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        yield is_locked
    finally:
        os.close(handle)


def file_sha256(path: Path) -> str:
    """Compute a file's checksum. `hashlib.file_digest` is slower on small files."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def unchanged_sha256(path: Path) -> str:
    """Return a file's checksum, which a process computes again only if the file has changed."""
    status = path.stat()
    return _stamped_sha256(path, status.st_ino, status.st_size, status.st_ctime_ns)


@cache
def _stamped_sha256(path: Path, *stamp: int) -> str:
    return file_sha256(path)


def parse_versioned(
    kind: type[Document], text: str | bytes, source: object, steps: Steps | None = None
) -> Document:
    """Read a stored document, after `steps` have brought an older one up to date.

    A version later than the default of `kind`'s own `version` field is refused.
    """
    newest = kind.model_fields["version"].default
    try:
        fields = json.loads(text)
        if fields["version"] > newest:
            raise InputError(
                f"{source} has format version {fields['version']}, and this fewsweep reads up to "
                f"{newest}. Upgrade fewsweep."
            )
        migrate(fields, steps or {})
        return kind.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{source} is damaged, or was not written by fewsweep.") from error

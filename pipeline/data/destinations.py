"""The rule for every place that a user tells a command to write.

A command replaces or deletes only files that it wrote before, and that have not been edited since.
It checks that before its work, and again just before it writes. It knows its own files by their
checksums, which a folder keeps in a hidden record, a lone page in its last line, and a pack in its
manifest. An export and a first gallery replace nothing, and need only `new_folder`.
"""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from pydantic import BaseModel

from ...models.errors import Damaged, InputError, listing
from ...models.files import (
    file_sha256,
    is_taken,
    new_folder,
    parse_versioned,
    partials_of,
    require_writable,
    write_whole,
)
from .manifest import MANIFEST, Manifest, read_manifest
from .storage import Files, LocalFolder

Checksums = dict[str, list[str]]  # for each file's name, the contents that are the command's own


class _Record(BaseModel):
    version: int = 1
    files: Checksums


class Destination(Files):
    """A folder in which a command's files may lie among the user's. Making one checks it.

    Args:
        patterns: Globs for the names of all the files that the command may write this time.
        vouched: Checksums that a format keeps itself, for files that the record does not list.
        disposable: Files that no user edits, so that a changed one is damaged and may be replaced.
    """

    def __init__(
        self,
        folder: Path,
        command: str,
        patterns: Collection[str],
        vouched: Checksums | None = None,
        disposable: Collection[str] = (),
    ) -> None:
        self.folder, self._command, self._patterns = folder, command, patterns
        self._vouched, self._disposable = vouched or {}, disposable
        self._record = folder / f".fewsweep-{command}.json"
        for parent in sorted({folder, *((folder / pattern).parent for pattern in patterns)}):
            require_writable(parent)
        self._require_own(self._matching())

    def __str__(self) -> str:
        return str(self.folder)

    def read(self, name: str) -> bytes | None:
        return LocalFolder(self.folder).read(name)

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write files by their names in the folder. One that is already right is left alone."""
        changed = {name: data for name, data in files.items() if not self._holds(name, data)}
        present = self._require_own(changed)
        # The record comes first and lists both contents, so that a kill leaves no unknown file.
        both = {name: [*present.get(name, []), _sha256(data)] for name, data in files.items()}
        record = _Record(files=self._own() | both).model_dump_json(indent=1).encode()
        _write({self._record: record} | {self.folder / n: data for n, data in changed.items()})

    def remove(self, name: str) -> None:
        if self._require_own([name]):
            (self.folder / name).unlink()

    def replace(self, files: Mapping[str, bytes]) -> None:
        """Write files, and delete an earlier run's others that match the patterns."""
        stale = self._require_own(self._matching() - files.keys()).keys() & self._own().keys()
        self.write(files)
        for name in stale:
            self.remove(name)

    def drop_record(self) -> None:
        """Delete the record, once the files' own format vouches for them."""
        self._record.unlink(missing_ok=True)

    def _matching(self) -> set[str]:
        paths = (path for pattern in self._patterns for path in self.folder.glob(pattern))
        return {path.relative_to(self.folder).as_posix() for path in paths}

    def _holds(self, name: str, data: bytes) -> bool:
        return (self.folder / name).is_file() and self.read(name) == data

    def _own(self) -> Checksums:
        with suppress(FileNotFoundError, Damaged):
            record = parse_versioned(_Record, self._record.read_bytes(), self._record)
            return self._vouched | record.files
        return self._vouched

    def _require_own(self, names: Iterable[str]) -> Checksums:
        """Refuse if any of these files is the user's. Return the checksums of those that exist."""
        own, paths = self._own(), {name: self.folder / name for name in sorted(names)}
        present = {name: _checksum(path) for name, path in paths.items() if os.path.lexists(path)}
        unknown = (name for name in present if present[name] not in [_EMPTY, *own.get(name, [])])
        if theirs := [name for name in unknown if name not in self._disposable]:
            raise _would_be_lost(self.folder, theirs, self._command)
        return {name: [found] for name, found in present.items()}


class PageDestination:
    """An HTML file that a command writes by itself. Making one checks it."""

    def __init__(self, path: Path, command: str) -> None:
        self._path, self._command = path, command
        require_writable(path.parent)
        self._require_own()

    def write(self, page: bytes) -> None:
        self._require_own()
        _write({self._path: self._sealed(page)})

    def _sealed(self, page: bytes) -> bytes:
        return page + f"\n<!-- fewsweep {self._command} {_sha256(page)} -->".encode()

    def _require_own(self) -> None:
        path = self._path
        if path.exists() and (found := _checksum(path)) != _EMPTY:
            page = path.read_bytes().rpartition(b"\n")[0] if path.is_file() else b""
            if found != _sha256(self._sealed(page)):
                raise _would_be_lost(path.parent, [path.name], self._command)


def replaceable_pack(folder: Path) -> Manifest | None:
    """Read the pack that is in `folder`, if any. A folder of other things is refused."""
    if not is_taken(folder):
        return None
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} exists and is not a pack. Give a new folder for the pack.")
    try:
        return read_manifest(folder)
    except InputError as error:
        raise InputError(f"{error} It is not replaced. Give a new folder for the pack.") from None


def replacing(folder: Path) -> AbstractContextManager[Path]:
    """Yield a path to write a pack at, whose files then replace those of any pack in `folder`."""

    def own_files() -> list[str]:
        old = replaceable_pack(folder)
        return [MANIFEST, *(shard.file for shard in old.shards)] if old else []

    return new_folder(folder, own_files)


def _write(contents: Mapping[Path, bytes]) -> None:
    for left in [partial for path in contents for partial in partials_of(path)]:
        left.unlink(missing_ok=True)
    write_whole(contents)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


_EMPTY = _sha256(b"")  # an empty file, such as `mktemp` makes, holds nothing to lose


def _checksum(path: Path) -> str:
    """Hash a plain file. A link or a folder gets a word that matches no checksum."""
    return file_sha256(path) if path.is_file() and not path.is_symlink() else "not a file"


def _would_be_lost(folder: Path, names: list[str], command: str) -> InputError:
    return InputError(
        f"These files in {folder} would be lost: {listing(names)}. Each has been edited, or "
        f"`fewsweep {command}` has no record of writing it. Move them away, or give another "
        "destination."
    )

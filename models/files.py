"""What every stored format shares: whole-file writes, checksums and versioned JSON."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from .errors import FREE_SPACE, Damaged, InputError, StorageError, is_full_disk

Document = TypeVar("Document", bound=BaseModel)

PARTIAL = ".partial"


def partial_name(path: Path) -> Path:
    """A hidden, unique name beside `path`, to write under before renaming."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")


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


def is_taken(folder: Path) -> bool:
    return folder.exists() and (not folder.is_dir() or any(folder.iterdir()))


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """A path to make a folder at, which becomes `target` if the block ends without an error."""
    partial = partial_name(target)
    try:
        yield partial
        partial.replace(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def file_sha256(path: Path) -> str:
    """`hashlib.file_digest` clears a large buffer for each file, which slows small ones."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def unchanged_sha256(path: Path) -> str:
    """A file's checksum, which a process computes again only if the file has changed."""
    status = path.stat()
    return _stamped_sha256(path, status.st_ino, status.st_size, status.st_ctime_ns)


@cache
def _stamped_sha256(path: Path, *stamp: int) -> str:
    return file_sha256(path)


def parse_versioned(kind: type[Document], text: str | bytes, source: object) -> Document:
    """Read JSON whose `version` may be at most the default of `kind`'s own field."""
    newest = kind.model_fields["version"].default
    try:
        fields = json.loads(text)
        if fields["version"] > newest:
            raise InputError(
                f"{source} has format version {fields['version']}, and this fewsweep reads up to "
                f"{newest}. Upgrade fewsweep."
            )
        return kind.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{source} is damaged, or was not written by fewsweep.") from error

"""What every stored format shares: whole-file writes, checksums and versioned JSON."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from .errors import InputError, StorageError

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
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise StorageError(
            f"Cannot write {path}: {error.strerror}. What was saved before is intact. Free some "
            "space, and run the same command again."
        ) from error
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def file_sha256(path: Path) -> str:
    """`hashlib.file_digest` clears a large buffer for each file, which slows small ones."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def unchanged_sha256(path: Path) -> str:
    """A process reads a file through once, and not for each trial, unless the file changes."""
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
        raise InputError(f"{source} is damaged, or was not written by fewsweep.") from error

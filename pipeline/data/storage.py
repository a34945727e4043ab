"""Folders of whole files, on a disk or in an S3 bucket."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, unquote

from ...models.errors import InputError
from ...models.files import PARTIAL, write_whole


class Files(ABC):
    """What a trial needs of the place that it is saved in. A reader never sees part of a file."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """Read a file, or return None if there is none."""

    @abstractmethod
    def write(self, files: Mapping[str, bytes]) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file, or a folder with its contents. It need not exist."""


class Folder(Files):
    """A folder that can be listed. Its `str` is what `open_folder` takes, and it raises OSError."""

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @abstractmethod
    def names(self) -> list[str]: ...

    def remove_partials(self) -> None:
        """Clear away what killed writers left."""


@dataclass(frozen=True)
class LocalFolder(Folder):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.path / name).read_bytes()
        return None

    def write(self, files: Mapping[str, bytes]) -> None:
        write_whole({self.path / name: data for name, data in files.items()})

    def remove(self, name: str) -> None:
        if (self.path / name).is_dir():
            shutil.rmtree(self.path / name)
        else:
            (self.path / name).unlink(missing_ok=True)

    def names(self) -> list[str]:
        return sorted(entry.name for entry in self.path.glob("*"))

    def remove_partials(self) -> None:
        for partial in list(self.path.rglob(f".*{PARTIAL}")):
            partial.unlink(missing_ok=True)


@dataclass(frozen=True)
class S3Folder(Folder):
    path: str  # the bucket and the key, as they were typed
    query: str  # options, such as the region

    def __str__(self) -> str:
        return f"s3://{self.path}" + (f"?{self.query}" if self.query else "")

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}")

    def read(self, name: str) -> bytes | None:
        # pyarrow asks for the size and then for that range, and a file may be replaced in between.
        with suppress(FileNotFoundError):
            after = self._s3.open_input_file(f"{self.path}/{name}")
            while True:
                before, data = after, after.read()
                after = self._s3.open_input_file(f"{self.path}/{name}")
                if after.metadata()["ETag"] == before.metadata()["ETag"]:
                    return data
        return None

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            with self._s3.open_output_stream(f"{self.path}/{name}", compression=None) as file:
                file.write(data)

    def remove(self, name: str) -> None:
        from pyarrow.fs import FileType

        path = f"{self.path}/{name}"
        kind = self._s3.get_file_info(path).type
        if kind == FileType.Directory:
            self._s3.delete_dir(path)
        elif kind == FileType.File:
            self._s3.delete_file(path)

    def names(self) -> list[str]:
        from pyarrow.fs import FileSelector

        entries = self._s3.get_file_info(FileSelector(self.path, allow_not_found=True))
        return sorted(entry.base_name for entry in entries)

    def files(self) -> list[str]:
        """List the files at any depth."""
        from pyarrow.fs import FileSelector

        entries = self._s3.get_file_info(FileSelector(self.path, recursive=True))
        names = (entry.path.removeprefix(f"{self.path}/") for entry in entries if entry.is_file)
        return [name for name in names if ".." not in name.split("/")]

    @property
    def _s3(self) -> Any:
        return _bucket(self.path.split("/")[0], self.query)


@cache
def _bucket(bucket: str, query: str) -> Any:
    """Connect to a bucket. pyarrow's own reading of a URI waits minutes for a silent server."""
    from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem, resolve_s3_region

    options = dict(parse_qsl(query))
    if unknown := sorted(set(options) - {"endpoint_override", "scheme", "region"}):
        raise InputError(f"An S3 URI takes endpoint_override, scheme and region, not {unknown[0]}.")
    if server := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
        options.setdefault("endpoint_override", server)
    if not options.keys() & {"endpoint_override", "region"}:
        options["region"] = resolve_s3_region(bucket)
    try:
        return S3FileSystem(
            **options,
            connect_timeout=3,
            request_timeout=10,  # of silence
            retry_strategy=AwsStandardS3RetryStrategy(max_attempts=2),
            allow_delayed_open=True,  # a small file then takes one request, and not three
        )
    except ValueError as error:
        raise InputError(f"The URI of the bucket {bucket!r} cannot be used: {error}") from None


def open_folder(location: str) -> Folder:
    """Open a path or an S3 URI as a folder."""
    scheme, is_uri, rest = location.partition("://")
    if not is_uri:
        return LocalFolder(Path(location).expanduser().resolve())
    if scheme.lower() == "file":
        return open_folder(unquote(rest))
    path, _, query = rest.partition("?")
    parts = [part for part in path.split("/") if part]
    if "@" in path.partition("/")[0] or ":" in path.partition("/")[0]:
        raise InputError(
            "An S3 URI starts with its bucket, as in s3://BUCKET/FOLDER. Put keys in "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and a server in AWS_ENDPOINT_URL."
        )
    if scheme.lower() != "s3" or not parts:
        raise InputError(f"{location} must be a path, or an S3 URI such as s3://BUCKET/FOLDER.")
    return S3Folder("/".join(parts), query)


@contextmanager
def explain_storage_errors(folder: Folder) -> Iterator[None]:
    """Raise a failure to reach `folder` as bad input, on the first use of a user's location."""
    try:
        yield
    except OSError as error:
        remedy = (
            "Check the bucket, the AWS credentials and AWS_ENDPOINT_URL."
            if isinstance(folder, S3Folder)
            else "Check the path and its permissions."
        )
        raise InputError(f"Cannot use {folder}: {str(error).rstrip('.')}. {remedy}") from None

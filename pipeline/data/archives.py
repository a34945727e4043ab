"""Unpacking a zip, a tar or Parquet files of images, for as long as they are being packed."""

import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from ...models.errors import InputError
from .progress import ProgressCallback, no_progress
from .sources.folders import all_files

MAX_EXPANSION = 100  # times the archive's size
ANY_EXPANSION_BYTES = 100_000_000
MAX_ENTRIES = 2_000_000

_SUFFIX = re.compile(r"\.(zip|tgz|tbz2|txz|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", name)


@contextmanager
def unpacked(images: Path, progress: ProgressCallback = no_progress) -> Iterator[Path]:
    """Yield a temporary folder of an archive's or Parquet files' images, or else `images`."""
    with _without_archive(images, progress) as source:
        listed = all_files(source, set()) if source.is_dir() else filter(Path.is_file, [source])
        if not (paths := [path for path in listed if path.suffix.lower() == ".parquet"]):
            yield source
            return
        from .sources.parquet import carriers, write_images  # slow to import

        if not (found := carriers(source, paths)):
            yield source
            return
        root = source if source.is_dir() else source.parent
        with _scratch(root) as scratch:
            write_images(found, root, scratch, progress)
            yield scratch


@contextmanager
def _scratch(called: Path) -> Iterator[Path]:
    """Yield a temporary folder, and make errors call it by the user's own path."""
    with tempfile.TemporaryDirectory(prefix="fewsweep_archive_") as scratch:
        try:
            yield Path(scratch)
        except InputError as error:
            raise InputError(str(error).replace(scratch, str(called))) from None


@contextmanager
def _without_archive(images: Path, progress: ProgressCallback) -> Iterator[Path]:
    if not (images.is_file() and (suffix := _SUFFIX.search(images.name))):
        yield images
        return
    with _scratch(images) as scratch:
        try:
            (_unzip if suffix[1].lower() == "zip" else _untar)(images, scratch, progress)
        except tarfile.FilterError as error:
            raise _outside(images, error.tarinfo.name) from None
        except (*_DAMAGE, OSError, KeyError) as error:
            if isinstance(error, OSError) and error.errno:
                raise  # the disk is at fault, and not the archive
            cause = str(error).partition("\n")[0].rstrip(":.")
            raise InputError(
                f"{images} is damaged or cut short ({cause}). Copy it again."
            ) from None
        except (UnicodeDecodeError, RuntimeError):
            raise InputError(
                f"{images} has a password, an unusual compression, or names that are not UTF-8. "
                "Unpack it yourself, and give the folder."
            ) from None
        yield scratch


def _unzip(path: Path, folder: Path, progress: ProgressCallback) -> None:
    with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
        members = archive.infolist()
        # zipfile reads no more of a member than the size that it declares.
        _require_limits(path, len(members), sum(member.file_size for member in members))
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # as PowerShell writes them
            if ".." in PurePosixPath(member.filename).parts:
                raise _outside(path, member.filename)
        for done, member in enumerate(members, 1):
            archive.extract(member, folder)
            progress("Unpacking", done, len(members))


def _untar(path: Path, folder: Path, progress: ProgressCallback) -> None:
    with path.open("rb") as file, tarfile.open(fileobj=file, errorlevel=2) as archive:
        size, total = 0, path.stat().st_size
        for count, member in enumerate(archive, 1):
            size += member.size
            _require_limits(path, count, size)
            archive.extract(member, folder, set_attrs=False, filter="data")
            progress("Unpacking kilobytes", file.tell() // 1000, total // 1000)
        # tarfile takes a header that is cut off or damaged for the archive's end.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end mark")
        # A compressed stream's checksum is tested only at its very end.
        while rest := archive.fileobj.read(1 << 20):
            size += len(rest)
            _require_limits(path, 0, size)


def _require_limits(path: Path, entries: int, size: int) -> None:
    if size > max(ANY_EXPANSION_BYTES, MAX_EXPANSION * path.stat().st_size):
        problem = f"expands to over {MAX_EXPANSION} times its size"
    elif entries > MAX_ENTRIES:
        problem = f"has over {MAX_ENTRIES:,} entries"
    else:
        return
    raise InputError(
        f"{path} {problem}, the limit. If you trust it, unpack it and give the folder."
    )


def _outside(path: Path, name: str) -> InputError:
    return InputError(
        f"{path} holds {name!r}, which leads outside its folder or is a device. Make the archive "
        "again from plain files."
    )

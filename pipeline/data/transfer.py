"""Copying packs to storage, and from there to a node's own disk."""

import hashlib
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ...models.errors import InputError, Replaced
from .manifest import MANIFEST, Manifest, Shard, read_manifest
from .pack import Pack, is_intact
from .progress import ProgressCallback, no_progress
from .storage import Folder, LocalFolder, explain_storage_errors, open_folder


def open_pack(location: str, cache: Path, digest: str | None = None) -> Pack:
    """Open a folder's pack where it lies, or an S3 URI's through the cache.

    With a `digest`, any other pack is refused.
    """
    source = open_folder(location)
    if isinstance(source, LocalFolder):
        return Pack(source.path, require_pack(source, digest))
    with explain_storage_errors(source):
        manifest = require_pack(source, digest)
        return fetch_pack(source, manifest.digest, cache, manifest.grouping)


def fetch_pack(source: Folder, digest: str, cache: Path, grouping: str | None = None) -> Pack:
    """Open the cache's copy of a pack. One process fetches what it lacks, while the others wait."""
    copy = LocalFolder(cache / "packs" / digest)
    with FileLock(cache / "packs" / f"{digest}.lock"):
        with suppress(InputError):
            cached = Pack.open(copy.path)
            shards = cached.manifest.shards
            if cached.manifest.digest == digest and all(is_intact(copy.path, s) for s in shards):
                return cached.grouped_as(grouping)
        manifest = require_pack(source, digest)
        copy.remove_partials()
        _copy(manifest, [s for s in manifest.shards if not is_intact(copy.path, s)], source, copy)
    return Pack.open(copy.path).grouped_as(grouping)


def store_pack(pack: Pack, target: Folder, progress: ProgressCallback = no_progress) -> None:
    """Copy a pack, unless `target` holds it already."""
    manifest = pack.manifest
    with suppress(InputError):
        stored = require_pack(target, manifest.digest)
        is_whole = {shard.file for shard in stored.shards} <= {*target.names()}
        if is_whole and manifest.grouping in (None, stored.grouping):
            return
    _copy(manifest, manifest.shards, LocalFolder(pack.folder), target, progress)


def require_pack(folder: Folder, digest: str | None) -> Manifest:
    """Read a pack's manifest, and refuse it unless it has that `digest`, if one is given."""
    manifest = read_manifest(folder)
    if digest not in (None, manifest.digest):
        raise Replaced(
            f"{folder} holds the pack {manifest.digest[:12]}, and not {digest[:12]}. Put that pack "
            "back, or say where it is with --pack."
        )
    return manifest


def _copy(
    manifest: Manifest,
    shards: list[Shard],
    source: Folder,
    target: Folder,
    progress: ProgressCallback = no_progress,
) -> None:
    for done, shard in enumerate(shards, 1):
        data = source.read(shard.file)
        if data is None or hashlib.sha256(data).hexdigest() != shard.sha256:
            raise InputError(
                f"{source / shard.file} is missing or damaged. Delete {source}, and pack or copy "
                "it again."
            )
        target.write({shard.file: data})
        progress("Copying the pack's shards", done, len(shards))
    # Last, so that a folder with a manifest is whole.
    target.write({MANIFEST: manifest.model_dump_json(indent=1).encode()})

"""Keeping what encoders leave in the cache under a cap. All of it can be computed again."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...models.errors import InputError

CAP_VARIABLE, DEFAULT_CAP_GB = "FEWSWEEP_CACHE_GB", 20
_KINDS = ("features", "blocks", "tuned")
_OWN_NAME = re.compile(r"[0-9a-f]{32}(-[\w-]+)?-v\d+")
_IN_USE_SECONDS = 3600.0
_SPARE_BYTES = 1 << 30  # of the disk, for checkpoints


def cache_cap() -> float:
    text = os.environ.get(CAP_VARIABLE) or str(DEFAULT_CAP_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"{CAP_VARIABLE} is {text!r}. Give it a number of gigabytes.")


def has_space(cache: Path, total: int, missing: int) -> bool:
    """Whether a store of `total` bytes may be kept, of which `missing` are still to be written."""
    cache.mkdir(parents=True, exist_ok=True)
    is_free = not missing or missing + _SPARE_BYTES <= shutil.disk_usage(cache).free
    return total <= cache_cap() and is_free


def mark_used(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(PermissionError):  # another user's, in a shared workspace
        os.utime(folder)


def make_room(cache: Path, needed: int) -> None:
    """Delete the folders that were used longest ago, but none that a trial may be using."""
    found = sorted(_own_folders(cache))
    excess = sum(size for _, size, _ in found) + needed - cache_cap()
    for used, size, folder in found:
        if excess <= 0 or time.time() - used < _IN_USE_SECONDS:
            return
        shutil.rmtree(folder, ignore_errors=True)
        excess -= size


def _own_folders(cache: Path) -> Iterator[tuple[float, int, Path]]:
    """Yield the last use, size and path of each folder of ours. The cache may hold others too."""
    for folder in (folder for kind in _KINDS for folder in cache.glob(f"{kind}/*/")):
        if _OWN_NAME.fullmatch(folder.name):
            with suppress(OSError):  # it is another user's, or another worker is deleting it
                size = sum(file.stat().st_size for file in folder.iterdir())
                yield folder.stat().st_mtime, size, folder


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(1, size / 1e6):.0f} MB"

"""A pretrained encoder's work on a pack, kept under a cap as Arrow shards that trials share.

Depth 0 is its features. A greater depth is what enters that block, counted from the end.
"""

import math
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...models.devices import CPU
from ...models.errors import InputError
from ...models.files import unchanged_sha256
from ...models.preprocessing import Preprocessing
from ...models.pretrained.blocks import Blocks
from ...models.pretrained.encoder import FEATURES_VERSION, GRID, PretrainedEncoder, pooled_features
from ..data.names import Split
from ..data.pack import (
    Pack,
    SplitImages,
    SplitRows,
    column_rows,
    map_shard,
    rows_column,
    shard_pixels,
    write_shard,
)
from ..data.progress import Stage
from ..data.storage import LocalFolder

CAP_VARIABLE, DEFAULT_CAP_GB = "FEWSWEEP_CACHE_GB", 20
_KINDS = ("features", "blocks", "tuned")
_OWN_NAME = re.compile(r"[0-9a-f]{32}(-[\w-]+)?-v\d+")
_IN_USE_SECONDS = 3600.0
_SPARE_BYTES = 1 << 30  # of the disk, for checkpoints

_HALF_MAX = torch.finfo(torch.float16).max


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


class EncoderStore:
    def __init__(
        self,
        encoder: PretrainedEncoder,
        preprocessing: Preprocessing,
        pack: Pack,
        cache: Path,
        device: torch.device,
    ) -> None:
        self.encoder, self.preprocessing, self.pack = encoder, preprocessing, pack
        self.cache, self.device = cache, device
        self._copy: dict[str, Blocks] = {}
        self._row_shapes: dict[int, tuple[int, ...]] = {}

    @property
    def blocks(self) -> Blocks:
        """The blocks of a copy of the encoder as it is now, on the CPU, which alone stores them."""
        if (digest := self.encoder.features_digest) not in self._copy:
            self._copy = {digest: self.private_blocks(CPU)}
        return self._copy[digest]

    def private_blocks(self, device: torch.device) -> Blocks:
        return Blocks(self.encoder.backbone.private_copy().to(device), self.preprocessing.size)

    def fill(
        self, split: Split, depths: Collection[int], mirrored: bool = False, start: int = 0
    ) -> Iterator[Stage]:
        """Encode the missing shards in one pass. With `start`, begin from that depth's store."""
        # Late, so that training from nothing needs no more than PyTorch and pyarrow.
        from filelock import FileLock, Timeout

        images = SplitImages(self.pack, split).shards
        paths = {depth: self._paths(split, depth, mirrored) for depth in depths}
        for folder in {path.parent for each in paths.values() for path in each}:
            mark_used(folder)

        def lacking(shard: int) -> list[int]:
            return [depth for depth in depths if not _is_whole(paths[depth][shard])]

        waiting = [shard for shard in range(len(images)) if lacking(shard)]
        if not waiting:
            return
        done, total = 0, sum(len(images[shard]) for shard in waiting)
        size = self.missing_bytes(split, [depth for depth in depths if depth], mirrored)
        stage = (
            f"Encoding the mirrored {split} images" if mirrored else f"Encoding the {split} images"
        )
        if size:
            stage += f", into a store of {size_text(size)}"
        yield Stage(stage, done, total)
        make_room(self.cache, size)
        stored = self.rows(split, start).shards if start else []
        packed = self.pack.manifest.splits[split].shards
        # A node's workers share the work: each first takes the shards that no other is on.
        for timeout in (0, -1):
            for shard in list(waiting):
                lock = paths[min(depths)][shard].with_suffix(".lock")
                with suppress(Timeout), FileLock(lock, timeout=timeout):
                    waiting.remove(shard)
                    if wanted := lacking(shard):
                        source = stored[shard] if start else shard_pixels(self.pack, packed[shard])
                        for depth, rows in self._encode(source, wanted, mirrored, start):
                            _write(paths[depth][shard], rows)
                    done += len(images[shard])
                yield Stage(stage, done, total)

    def rows(self, split: Split, depth: int = 0, mirrored: bool = False) -> SplitRows:
        """Map a stored split: float32 [GRID, GRID, channels] at depth 0, and else float16."""
        shape = self._row_shape(depth) if depth else (GRID, GRID, -1)
        shards = (
            column_rows(map_shard(p), "features") for p in self._paths(split, depth, mirrored)
        )
        return SplitRows([rows.reshape(len(rows), *shape) for rows in shards])

    def row_bytes(self, depths: Collection[int]) -> int:
        return sum(2 * math.prod(self._row_shape(depth)) for depth in depths)

    def missing_bytes(self, split: Split, depths: Collection[int], mirrored: bool) -> int:
        return sum(self.missing_images(split, d, mirrored) * self.row_bytes([d]) for d in depths)

    def missing_images(self, split: Split, depth: int = 0, mirrored: bool = False) -> int:
        shards, paths = SplitImages(self.pack, split).shards, self._paths(split, depth, mirrored)
        return sum(
            len(shard) for shard, path in zip(shards, paths, strict=True) if not path.exists()
        )

    def _row_shape(self, depth: int) -> tuple[int, ...]:
        if depth not in self._row_shapes:
            self._row_shapes[depth] = self.blocks.entering(depth, self.blocks.probe[:1]).shape[1:]
        return self._row_shapes[depth]

    def _paths(self, split: Split, depth: int, mirrored: bool) -> list[Path]:
        """List a store's shards. Fine-tuning changes those of depth 0 alone."""
        digest = self.encoder.identity.features_digest if depth else self.encoder.features_digest
        key = f"{digest[:32]}-{self.preprocessing.size}px-{self.preprocessing.view}"
        if depth:
            key += f"-last{depth}"
        if mirrored:
            key += "-mirrored"
        folder = self.cache / ("blocks" if depth else "features") / f"{key}-v{FEATURES_VERSION}"
        return [folder / f"{s.sha256}.arrow" for s in self.pack.manifest.splits[split].shards]

    @torch.no_grad()
    def _encode(
        self, source: NDArray[Any], depths: list[int], mirrored: bool, start: int
    ) -> list[tuple[int, NDArray[Any]]]:
        batches = torch.tensor(source, device=self.device).split(self.preprocessing.batch_size)
        found = [self._encode_batch(batch, depths, mirrored, start) for batch in batches]
        return [(depth, np.concatenate([each[depth] for each in found])) for depth in depths]

    def _encode_batch(
        self, batch: Tensor, depths: list[int], mirrored: bool, start: int
    ) -> dict[int, NDArray[Any]]:
        if start:
            return {0: _as_rows(pooled_features(*self.blocks.resume(start, batch.float())))}
        images = self.preprocessing.evaluation_view(batch)
        images = images.flip(3) if mirrored else images
        if depths == [0]:
            return {0: _as_rows(self.encoder.features(images))}
        found = {}
        with self.blocks.recording([d for d in depths if d], stop=0 not in depths) as entering:
            found[0] = _as_rows(pooled_features(*self.blocks.backbone(images)))
        for depth, values in entering.items():
            found[depth] = values.clamp(-_HALF_MAX, _HALF_MAX).half().cpu().numpy()
        return found


def mean_features(features: SplitRows) -> Tensor:
    """Average each image's stored features into its embedding: [images, channels]."""
    return torch.from_numpy(np.concatenate([shard.mean((1, 2)) for shard in features.shards]))


def _as_rows(features: Tensor) -> NDArray[np.float32]:
    return features.permute(0, 2, 3, 1).cpu().numpy()


def _write(path: Path, rows: NDArray[Any]) -> None:
    shard = write_shard(path, pa.record_batch({"features": rows_column(rows)}))
    LocalFolder(path.parent).write(
        {path.with_suffix(".sha256").name: _checksum_record(path, shard.sha256)}
    )


def _is_whole(path: Path) -> bool:
    """Whether a cached shard is there, and matches the checksum beside it."""
    with suppress(OSError):
        return path.with_suffix(".sha256").read_bytes() == _checksum_record(
            path, unchanged_sha256(path)
        )
    return False


def _checksum_record(path: Path, checksum: str) -> bytes:
    return f"{checksum}  {path.parent.name}/{path.name}\n".encode()

"""Reading a pack. Its shards are Arrow IPC files of one record batch, read by memory map."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from ...models.errors import Damaged, InputError, Replaced
from ...models.files import unchanged_sha256, write_whole
from ...models.images import Pixels, decode
from .manifest import Manifest, Shard, read_manifest
from .names import Split


def rows_column(rows: NDArray[Any]) -> pa.Array:
    """Turn an array's first axis into a column of fixed-size lists."""
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.reshape(-1)), rows[0].size)


def column_rows(batch: pa.RecordBatch, name: str) -> NDArray[np.generic]:
    """View a column of fixed-size lists as [rows, values], without a copy."""
    return batch.column(name).flatten().to_numpy().reshape(batch.num_rows, -1)


def shard_bytes(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def write_shard(path: Path, batch: pa.RecordBatch) -> Shard:
    data = shard_bytes(batch)
    write_whole({path: data})
    return Shard(file=path.name, sha256=hashlib.sha256(data).hexdigest())


def map_shard(path: Path) -> pa.RecordBatch:
    return pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)


def is_intact(folder: Path, shard: Shard) -> bool:
    path = folder / shard.file
    return path.is_file() and unchanged_sha256(path) == shard.sha256


def open_shard(folder: Path, shard: Shard) -> pa.RecordBatch:
    """Map a shard, and check it before and after, since a new pack may take the folder."""
    with suppress(FileNotFoundError):
        if is_intact(folder, shard):
            batch = map_shard(folder / shard.file)
            if is_intact(folder, shard):
                return batch
    if _is_of_another_pack(folder, shard):
        raise Replaced(
            f"{folder} was packed again, with other images or options, while it was in use. Pack "
            "it as it was before, and run the same command again."
        )
    raise Damaged(f"{folder / shard.file} is missing or damaged. Run `fewsweep pack` again.")


def _is_of_another_pack(folder: Path, shard: Shard) -> bool:
    with suppress(InputError):
        return shard not in read_manifest(folder).shards
    return False


@dataclass(frozen=True)
class Pack:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder.resolve(), read_manifest(folder))

    def grouped_as(self, grouping: str | None) -> Self:
        """Return the pack as work that began with this `grouping` must see it, or refuse it."""
        if grouping == self.manifest.grouping:
            return self
        if grouping:
            raise Replaced(
                f"{self.folder} does not have the groups that this work began with, so new scores "
                "would not compare with its own. Pack the images as before, or give a new --name."
            )
        splits = self.manifest.splits.items()
        plain = {name: split.model_copy(update={"groups": None}) for name, split in splits}
        changes = {"splits": plain, "group_sources": [], "knows_visits": False}
        return replace(self, manifest=self.manifest.model_copy(update=changes))


class SplitRows:
    """One array for each of a split's images, over several memory-mapped shards."""

    def __init__(self, shards: list[NDArray[Any]]) -> None:
        self.shards = shards
        self._starts = np.cumsum([0, *map(len, shards)])
        self.nbytes = sum(shard.nbytes for shard in shards)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, positions: NDArray[np.int32]) -> NDArray[Any]:
        shards = np.searchsorted(self._starts, positions, side="right") - 1
        rows = positions - self._starts[shards]
        return np.stack([self.shards[shard][row] for shard, row in zip(shards, rows, strict=True)])


class SplitImages(SplitRows):
    """uint8 [stored, stored, 3] for each image, checked against the manifest.

    Each split has shards of its own, so a search never opens the test images.
    """

    def __init__(self, pack: Pack, split: Split) -> None:
        super().__init__(
            [shard_pixels(pack, shard) for shard in pack.manifest.splits[split].shards]
        )


def shard_pixels(pack: Pack, shard: Shard) -> NDArray[Any]:
    """Map a shard's pixels anew, so that their pages leave memory when the result is dropped."""
    side = pack.manifest.stored_size
    return column_rows(open_shard(pack.folder, shard), "pixels").reshape(-1, side, side, 3)


class ShrunkImages(SplitImages):
    """A split's images, shrunk for a model that takes smaller ones."""

    def __init__(self, pack: Pack, split: Split, side: int) -> None:
        super().__init__(pack, split)
        self._side = side

    def take(self, positions: NDArray[np.int32]) -> Pixels:
        return np.stack([decode(Image.fromarray(p), self._side) for p in super().take(positions)])


def file_checksums(pack: Pack, split: Split) -> list[str]:
    """List the SHA-256 of the file that each image came from."""
    batches = (open_shard(pack.folder, shard) for shard in pack.manifest.splits[split].shards)
    return [checksum for batch in batches for checksum in batch.column("sha256").to_pylist()]

"""Reading a pack."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...models.images import Pixels, decode
from .manifest import Manifest, Shard, read_manifest
from .names import Split
from .shards import column_rows, open_shard


@dataclass(frozen=True)
class Pack:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder.resolve(), read_manifest(folder))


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

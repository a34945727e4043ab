"""Reading a pack."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...models.images import Pixels
from .manifest import Manifest, read_manifest
from .names import Split
from .shards import column_rows, open_shard


@dataclass(frozen=True)
class Pack:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder.resolve(), read_manifest(folder))


class SplitImages:
    """One split's images, checked against the manifest and memory-mapped.

    Each split has shards of its own, so a search never opens the test images.
    """

    def __init__(self, pack: Pack, split: Split) -> None:
        side = pack.manifest.stored_size
        self._shards: list[Pixels] = [
            column_rows(open_shard(pack.folder, shard), "pixels")
            .view(np.uint8)
            .reshape(-1, side, side, 3)
            for shard in pack.manifest.splits[split].shards
        ]
        self._starts = np.cumsum([0, *map(len, self._shards)])
        self.shape = (side, side, 3)
        self.nbytes = sum(shard.nbytes for shard in self._shards)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, positions: NDArray[np.int32]) -> Pixels:
        """uint8 [n, stored, stored, 3]."""
        shards = np.searchsorted(self._starts, positions, side="right") - 1
        rows = positions - self._starts[shards]
        return np.stack([self._shards[shard][row] for shard, row in zip(shards, rows, strict=True)])

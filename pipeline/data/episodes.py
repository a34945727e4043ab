"""Episode shards: those in the pack, and a cache for every other shape and seed."""

import hashlib
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...models.errors import InputError, listing
from .manifest import Shard
from .names import Split
from .pack import Pack, column_rows, map_shard, open_shard, rows_column, write_shard
from .sampling import BLOCK, BlockKey, Drawable, EpisodeShape, Indices, draw_block

log = logging.getLogger(__name__)


class Episodes:
    """An endless, numbered series of episodes, each a row of positions in its split."""

    def __init__(
        self, pack: Pack, split: Split, shape: EpisodeShape, seed: int, cache: Path
    ) -> None:
        require_fit(pack, split, shape)
        self.shape = shape
        self._pack = pack
        self._cache = cache / "episodes" / pack.manifest.digest
        self._key = BlockKey(split, shape, seed, 0, pack.manifest.grouping)
        self._block: Indices | None = None

    def __getitem__(self, episode: int) -> Indices:
        number, row = divmod(episode, BLOCK)
        if self._block is None or number != self._key.number:
            self._key = self._key._replace(number=number)
            self._block = _indices(self._open(self._key))
        return self._block[row]

    def first(self, count: int) -> Indices:
        keys = (self._key._replace(number=number) for number in range(math.ceil(count / BLOCK)))
        return np.concatenate([_indices(self._open(key)) for key in keys])[:count]

    def _open(self, key: BlockKey) -> pa.RecordBatch:
        manifest = self._pack.manifest
        for shard in manifest.episode_shards:
            if shard.file == key.file:
                return open_shard(self._pack.folder, shard)
        path = self._cache / key.file
        with suppress(OSError, pa.ArrowException, KeyError):
            batch = map_shard(path)
            if batch.schema.metadata == _checksum_record(manifest.digest, key, _indices(batch)):
                return batch
        contents = manifest.splits[key.split]
        write_block(self._cache, manifest.digest, key, contents.counts, contents.groups)
        return map_shard(path)


def write_block(
    folder: Path,
    digest: str,
    key: BlockKey,
    class_sizes: Sequence[int],
    groups: Sequence[int] | None = None,
) -> Shard:
    indices = draw_block(key, class_sizes, groups)
    batch = pa.record_batch(
        {"images": rows_column(indices)}, metadata=_checksum_record(digest, key, indices)
    )
    return write_shard(folder / key.file, batch)


def _indices(batch: pa.RecordBatch) -> Indices:
    return column_rows(batch, "images").view(np.int32)


def _checksum_record(digest: str, key: BlockKey, indices: Indices) -> dict[bytes, bytes]:
    """Make a shard's metadata, by which a cached one is checked before it is used."""
    return {
        b"pack": digest.encode(),
        b"episodes": key.file.encode(),
        b"sha256": hashlib.sha256(indices.tobytes()).hexdigest().encode(),
    }


def require_fit(pack: Pack, split: Split, shape: EpisodeShape, prefix: str = "") -> None:
    if problem := why_unfit(pack, split, shape, prefix):
        raise InputError(problem)


def why_unfit(pack: Pack, split: Split, shape: EpisodeShape, prefix: str = "") -> str | None:
    """Say why a split cannot fill a shape and which settings would fit, or return None if it can.

    `prefix` starts the names of those settings, as in `train_way`.
    """
    sizes = pack.manifest.splits[split].counts
    if shape.fits(sizes):
        return None
    remedy = "Pack more classes, or divide them differently with --splits."
    if changes := settings_that_fit(pack, split, shape, prefix):
        remedy = f"It would fit with {' and '.join(f'{k}={v}' for k, v in changes.items())}."
    return (
        f"{shape.way}-way {shape.shot}-shot episodes with {shape.queries} queries need "
        f"{shape.way} classes of {shape.images_per_class} or more images. The {split} split of "
        f"{pack.folder} has {len(sizes)} classes, {_usable(sizes, shape.images_per_class)} of that "
        f"size. {remedy}"
    )


def settings_that_fit(pack: Pack, split: Split, shape: EpisodeShape, prefix: str) -> dict[str, int]:
    """Return the settings to lower for a split to fill a shape. It is empty if none would do."""
    splits = pack.manifest.splits
    sizes = splits[split].counts
    # Without a prefix the settings are every split's, so they must suit the others too.
    others = [each.counts for each in splits.values() if not prefix and _usable(each.counts) >= 2]
    way = min(shape.way, *map(_usable, [sizes, *others]))
    if way < 2:
        return {}
    images = min(sorted(each)[-way] for each in [sizes, *others])
    shot = min(shape.shot, images - 1)
    fitting = EpisodeShape(way, shot, min(shape.queries, images - shot))
    pairs = zip(shape._fields, shape, fitting, strict=True)
    return {f"{prefix}{key}": new for key, old, new in pairs if old != new}


def _usable(sizes: Sequence[int], needed: int = 2) -> int:
    return sum(size >= needed for size in sizes)


def drawable(pack: Pack, split: Split, shape: EpisodeShape) -> Drawable:
    contents = pack.manifest.splits[split]
    return Drawable.of(shape, contents.counts, contents.groups)


def is_grouped(pack: Pack, split: Split, shape: EpisodeShape) -> bool:
    """Whether every class of these episodes has its support and its queries from other visits."""
    classes = drawable(pack, split, shape)
    is_guess = classes.drawn[pack.manifest.splits[split].unplaced].any()
    return pack.manifest.knows_visits and not is_guess and bool(classes.apart[classes.drawn].all())


def warn_of_small_classes(pack: Pack, split: Split, shape: EpisodeShape) -> None:
    """Name the classes that have too few images for a shape, or too few groups."""
    names, classes = pack.manifest.splits[split].classes, drawable(pack, split, shape)
    if pack.manifest.grouping and (joined := [*compress(names, classes.large & ~classes.apart)]):
        log.warning(
            "These %s classes have too few groups to keep %d-shot examples apart from queries, so "
            "%s: %s.",
            split,
            shape.shot,
            "no episode has them"
            if classes.apart[classes.drawn].all()
            else "they are scored within a group, and the score is not one across groups",
            listing(joined),
        )
    if small := [*compress(names, ~classes.large)]:
        log.warning(
            "These %s classes have fewer than %d images, so no episode has them: %s.",
            split,
            shape.images_per_class,
            listing(small),
        )

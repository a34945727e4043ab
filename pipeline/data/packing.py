"""Writing a pack: under another name, and renamed when whole."""

import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...models.errors import InputError
from ...models.files import partial_name, write_whole
from ...models.images import Pixels, UnreadableImage, decode, stored_size
from .episodes import write_block
from .manifest import MANIFEST, Manifest, Shard, SplitContents, read_manifest
from .names import SPLITS, Split
from .pack import Pack
from .plan import Entry, Plan, Progress, in_parallel, no_progress
from .sampling import BLOCK, BlockKey, EpisodeShape
from .shards import is_intact, rows_column, write_shard

SHARD_BYTES = 16 << 20

_DEFAULT_SHAPES = (EpisodeShape(5, 1, 15), EpisodeShape(5, 5, 15))
_DEFAULT_EPISODES: dict[Split, int] = {"train": 20_000, "val": BLOCK, "test": BLOCK}


def write_pack(plan: Plan, folder: Path, progress: Progress = no_progress) -> Pack:
    """Make `folder` the pack of `plan`. If it is that already, nothing is written."""
    folder = folder.resolve()
    old = _replaceable_pack(folder)
    if old and _is_current(old, folder, plan):
        return Pack(folder, old)
    partial = partial_name(folder)
    partial.mkdir(parents=True)
    try:
        manifest = _write_contents(plan, partial, progress)
        if folder.exists():
            shutil.rmtree(folder.rename(partial_name(folder)))
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return Pack(folder, manifest)


def _replaceable_pack(folder: Path) -> Manifest | None:
    """The pack that is there now, if any. Anything else there is refused."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} exists and is not a pack. Give a new folder for the pack.")
    manifest = read_manifest(folder)
    own = {MANIFEST, ".DS_Store", *(shard.file for shard in manifest.shards)}
    if foreign := sorted(entry.name for entry in folder.iterdir() if entry.name not in own):
        raise InputError(
            f"{folder} holds {foreign[0]}, which is no part of the pack and would be lost. "
            "Move it, or give a new folder for the pack."
        )
    return manifest


def _is_current(manifest: Manifest, folder: Path, plan: Plan) -> bool:
    skipped_files = manifest.digest != manifest.input_digest
    return (
        manifest.input_digest == plan.digest
        and manifest.split_origin == plan.split_origin
        and (plan.options.skip_bad or not skipped_files)
        and all(is_intact(folder, shard) for shard in manifest.shards)
    )


def _write_contents(plan: Plan, folder: Path, progress: Progress) -> Manifest:
    unreadable: dict[Path, str] = {}
    shards: dict[Split, list[Shard]] = {split: [] for split in SPLITS}
    side = stored_size(plan.options.size)
    for split, images in groupby(_decoded(plan, unreadable, progress), lambda pair: pair[0].split):
        while rows := list(islice(images, SHARD_BYTES // (side * side * 3))):
            path = folder / f"images-{split}-{len(shards[split]):05d}.arrow"
            shards[split].append(write_shard(path, _image_batch(plan, rows)))
    packed = replace(plan, entries=[e for e in plan.entries if e.image.path not in unreadable])
    if unreadable and not plan.options.skip_bad:
        files = "".join(f"\n  {problem}" for problem in sorted(unreadable.values()))
        raise InputError(
            f"Some images cannot be read. Mend them, or go on without them with --skip-bad:{files}"
        )
    if not packed.entries:
        raise InputError(f"{plan.root} has no image that is readable and under one class only.")
    splits = {}
    for split in SPLITS:
        sizes = Counter(entry.image.label for entry in packed.entries if entry.split == split)
        splits[split] = SplitContents(
            classes=list(sizes), counts=list(sizes.values()), shards=shards[split]
        )
    left_out = plan.left_out | dict.fromkeys(unreadable, "unreadable")
    digest = packed.digest
    manifest = Manifest(
        digest=digest,
        input_digest=plan.digest,
        size=plan.options.size,
        stored_size=side,
        crop=plan.options.crop,
        layout=plan.layout,
        split_origin=plan.split_origin,
        splits=splits,
        episode_shards=_write_default_episodes(folder, digest, splits),
        left_out={plan.relative(path): left_out[path] for path in sorted(left_out)},
    )
    write_whole({folder / MANIFEST: manifest.model_dump_json(indent=1).encode()})
    return manifest


def _decoded(
    plan: Plan, unreadable: dict[Path, str], progress: Progress
) -> Iterator[tuple[Entry, Pixels]]:
    """The readable entries with their pixels, in order. The others go into `unreadable`."""
    side = stored_size(plan.options.size)

    def attempt(entry: Entry) -> tuple[Entry, Pixels] | None:
        try:
            return entry, decode(entry.image.path, side, entry.image.box)
        except UnreadableImage as error:
            unreadable[entry.image.path] = str(error)
            return None

    return filter(None, in_parallel(attempt, plan.entries, "Packing", progress))


def _image_batch(plan: Plan, rows: list[tuple[Entry, Pixels]]) -> pa.RecordBatch:
    return pa.record_batch(
        {
            "pixels": rows_column(np.stack([pixels for _, pixels in rows])),
            "class": [entry.image.label for entry, _ in rows],
            "path": [plan.relative(entry.image.path) for entry, _ in rows],
            "sha256": [entry.sha256 for entry, _ in rows],
        }
    )


def _write_default_episodes(
    folder: Path, digest: str, splits: dict[Split, SplitContents]
) -> list[Shard]:
    return [
        write_block(folder, digest, BlockKey(split, shape, 0, number), contents.counts)
        for split, contents in splits.items()
        for shape in _DEFAULT_SHAPES
        if shape.fits(contents.counts)
        for number in range(_DEFAULT_EPISODES[split] // BLOCK)
    ]

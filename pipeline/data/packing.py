"""Decoding a plan's images into a pack, with an audit of the source's faults."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...models import VERSION
from ...models.boxes import Crop
from ...models.errors import InputError
from ...models.files import write_whole
from ...models.images import Pixels, UnreadableImage, decode_for_pack, stored_size
from .destinations import replaceable_pack, replacing
from .duplicates import PlannedImage, Seen, find_copies, fingerprint
from .episodes import write_block
from .groups import Origin, found_by, group_names, knows_visits, read_origin
from .manifest import MANIFEST, Audit, Manifest, Shard, SplitContents
from .names import SPLITS, Split, as_text
from .pack import Pack, column_rows, is_intact, map_shard, rows_column, write_shard
from .plan import Plan, ignores_turns
from .progress import ProgressCallback, in_parallel, no_progress
from .sampling import BLOCK, DEFAULT_SHAPE, BlockKey

log = logging.getLogger(__name__)


SHARD_BYTES = 16 << 20

_DECODED_TOGETHER = 8  # small images, since handing each to a thread has a cost of its own
_DEFAULT_SHAPES = (DEFAULT_SHAPE, DEFAULT_SHAPE._replace(shot=5))
_DEFAULT_EPISODES: dict[Split, int] = {"train": 20_000, "val": BLOCK, "test": BLOCK}


def audit(plan: Plan, unreadable: dict[Path, str]) -> Audit:
    """Sum up a source's faults. `plan` is what was packed in the end."""
    sizes = Counter(entry.image.label for entry in plan.entries)
    needed = DEFAULT_SHAPE.images_per_class
    within: list[list[str]] = []
    across_classes: list[list[str]] = []
    across_splits: list[list[str]] = []
    for copies in plan.copies:
        paths = [plan.relative(entry.image.path) for entry in copies.entries]
        if len({entry.split for entry in copies.entries}) > 1:
            across_splits.append(paths)
        elif len(copies.classes) > 1:
            across_classes.append(paths)
        else:
            within.append(paths)
    return Audit(
        images_needed=needed,
        small_classes={
            split: {name: sizes[name] for name in plan.classes[split] if sizes[name] < needed}
            for split in SPLITS
        },
        copies_within_a_class=sorted(within),
        copies_across_classes=sorted(across_classes),
        copies_across_splits=sorted(across_splits),
        unreadable={plan.relative(path): as_text(unreadable[path]) for path in sorted(unreadable)},
        other_files=plan.other_files,
    )


def left_out(plan: Plan, unreadable: dict[Path, str]) -> dict[str, str]:
    """Map each file that was not packed to the reason."""
    copies = {entry.image.path: each.reason for each in plan.copies for entry in each.dropped}
    reasons = plan.left_out | copies | dict.fromkeys(unreadable, "unreadable")
    return {plan.relative(path): as_text(reasons[path]) for path in sorted(reasons)}


def describe_unreadable(unreadable: dict[str, str]) -> str:
    """Count the unreadable files by their reasons, as text."""
    return "; ".join(f"{reason}: {n:,}" for reason, n in Counter(unreadable.values()).most_common())


def write_pack(plan: Plan, folder: Path, progress: ProgressCallback = no_progress) -> Pack:
    """Make `folder` the pack of `plan`. If it is that already, nothing is written."""
    folder = folder.resolve()
    old = replaceable_pack(folder)
    if old and _is_current(old, folder, plan):
        return Pack(folder, old)
    with replacing(folder) as new:
        manifest = _write_contents(plan, new, progress)
    if old and old.digest != manifest.digest:
        log.warning(
            "This replaces the pack %s. A sweep that ran on that one needs it to resume or to be "
            "promoted.",
            old.digest[:12],
        )
    return Pack(folder, manifest)


def _is_current(manifest: Manifest, folder: Path, plan: Plan) -> bool:
    return (
        (plan.options.skip_bad or not manifest.audit.unreadable)
        and (manifest.input_digest, manifest.listing_digest) == (plan.digest, plan.listing_digest)
        and manifest.split_origin == plan.split_origin
        and all(is_intact(folder, shard) for shard in manifest.shards)
    )


def _write_contents(plan: Plan, folder: Path, progress: ProgressCallback) -> Manifest:
    unreadable: dict[Path, str] = {}
    seen: dict[PlannedImage, Seen] = {}
    shards: dict[Split, list[Shard]] = {split: [] for split in SPLITS}
    side = stored_size(plan.options.size)
    decoded = _decoded(plan, seen, unreadable, progress)
    for split, images in groupby(decoded, lambda pair: pair[0].split):
        while rows := list(islice(images, SHARD_BYTES // (side * side * 3))):
            path = folder / f"images-{split}-{len(shards[split]):05d}.arrow"
            shards[split].append(write_shard(path, _image_batch(plan, rows)))

    # A paper's benchmark is its images, copies and all.
    copies = find_copies(seen, side, not plan.split_origin.is_named, progress)
    dropped = {entry for each in copies for entry in each.dropped}
    entries = [entry for entry in seen if entry not in dropped]
    packed = replace(plan, entries=entries, copies=copies)
    found = audit(packed, unreadable)
    if unreadable and not plan.options.skip_bad:
        files = "".join(f"\n  {path} ({why})" for path, why in found.unreadable.items())
        raise InputError(
            f"These files in {plan.root} cannot be read:{files}\nThat is {len(unreadable):,} "
            f"({describe_unreadable(found.unreadable)}). Mend them, or go on without them with "
            "--skip-bad."
        )
    if not entries:
        raise InputError(f"{plan.root} has no image that is readable and under one class only.")
    splits = {}
    for split in SPLITS:
        sizes = Counter(entry.image.label for entry in entries if entry.split == split)
        stays = (entry not in dropped for entry in seen if entry.split == split)
        remaining = list(_only(stays, folder, shards[split])) if dropped else shards[split]
        splits[split] = SplitContents(
            classes=list(sizes), counts=list(sizes.values()), shards=remaining
        )
    origins = [seen[entry].origin for entry in entries]
    pictures = _pictures(folder, splits.values(), side)
    names = _add_groups(splits.values(), origins, pictures, progress) if plan.seeks_groups else []
    digest = packed.contents_digest({e: s.adjustments for e, s in seen.items() if s.adjustments})
    manifest = Manifest(
        written_by=VERSION,
        digest=digest,
        input_digest=plan.digest,
        listing_digest=plan.listing_digest,
        size=plan.options.size,
        stored_size=side,
        crop=plan.options.crop,
        layout=plan.layout,
        split_origin=plan.split_origin,
        splits=splits,
        episode_shards=_write_default_episodes(folder, digest, splits),
        left_out=left_out(packed, unreadable),
        audit=found,
        group_sources=[*plan.group_sources, *found_by(origins, names)] if any(names) else [],
        knows_visits=any(names) and knows_visits(origins),
    )
    write_whole({folder / MANIFEST: manifest.model_dump_json(indent=1).encode()})
    return manifest


def _add_groups(
    splits: Collection[SplitContents],
    origins: list[Origin],
    pictures: Iterator[Pixels],
    progress: ProgressCallback,
) -> list[str]:
    """Number the groups in each split, if there are any, and return each image's group's name."""
    names: list[str] = []
    for split in splits:
        for place, count in enumerate(split.counts):
            own = origins[len(names) : len(names) + count]
            names += group_names(own, [*islice(pictures, count)])
            if not knows_visits(own):
                split.unplaced.append(place)
            progress("Grouping", len(names), len(origins))
    numbers: dict[str | int, int] = {}
    groups = (numbers.setdefault(name or place, len(numbers)) for place, name in enumerate(names))
    if any(names):
        for split in splits:
            split.groups = list(islice(groups, sum(split.counts)))
    return names


def _pictures(folder: Path, splits: Iterable[SplitContents], side: int) -> Iterator[Pixels]:
    for shard in (shard for split in splits for shard in split.shards):
        rows = column_rows(map_shard(folder / shard.file), "pixels")
        yield from rows.view(np.uint8).reshape(-1, side, side, 3)


def _decoded(
    plan: Plan,
    seen: dict[PlannedImage, Seen],
    unreadable: dict[Path, str],
    progress: ProgressCallback,
) -> Iterator[tuple[PlannedImage, Pixels]]:
    """Yield the readable entries with their pixels, in order, and fill the two dictionaries."""
    side = stored_size(plan.options.size)
    as_stored = plan.options.crop and ignores_turns(plan.layout, (e.image for e in plan.entries))

    def attempt(entry: PlannedImage) -> tuple[PlannedImage, Pixels, Seen] | None:
        image = entry.image
        crop = Crop(image.box, image.frame, as_stored) if image.box else None
        try:
            pixels, original, adjustments, has_exif = decode_for_pack(image.path, side, crop)
        except UnreadableImage as error:
            unreadable[image.path] = error.reason
            return None
        origin = read_origin(image.path, image.group) if has_exif else Origin(image.group)
        return entry, pixels, Seen(fingerprint(pixels), original, adjustments, origin)

    together = _DECODED_TOGETHER if side <= 128 else 1
    decoded = in_parallel(attempt, plan.entries, "Packing", progress, together)
    for entry, pixels, found in filter(None, decoded):
        seen[entry] = found
        yield entry, pixels


def _only(remaining: Iterator[bool], folder: Path, shards: list[Shard]) -> Iterator[Shard]:
    """Yield the shards, rewritten to hold only the images for which `remaining` is true."""
    for shard in shards:
        batch = map_shard(folder / shard.file)
        stays = list(islice(remaining, len(batch)))
        if all(stays):
            yield shard
        elif any(stays):
            yield write_shard(folder / shard.file, batch.filter(stays))
        else:
            (folder / shard.file).unlink()


def _image_batch(plan: Plan, rows: list[tuple[PlannedImage, Pixels]]) -> pa.RecordBatch:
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
    def write(key: BlockKey) -> Shard:
        return write_block(folder, digest, key, splits[key.split].counts)

    keys = [
        BlockKey(split, shape, 0, number)
        for split, contents in splits.items()
        for shape in _DEFAULT_SHAPES
        if shape.fits(contents.counts)
        for number in range(_DEFAULT_EPISODES[split] // BLOCK)
    ]
    return list(in_parallel(write, keys, "Drawing episodes", no_progress))

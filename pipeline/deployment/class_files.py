"""Storing a gallery's photographs: a copy of each, and each class's features and groups."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import mul
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ...models.boxes import Box
from ...models.checkpoint import Model
from ...models.errors import InputError, listing
from ...models.files import file_sha256, write_whole
from ...models.images import (
    MAX_PIXELS,
    ImageSource,
    UnreadableImage,
    as_jpeg,
    decode,
    shown,
    thumbnail,
)
from ..data.groups import UNGROUPED, Origin, group_names
from ..data.pack import rows_column, shard_bytes
from ..data.progress import ProgressCallback, in_parallel
from .gallery import (
    PICTURES,
    StoredClass,
    class_file,
    read_checked,
    read_class,
    stored_features,
)
from .labelling import decoded, encoded

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Found = TypeVar("Found")

# A file up to this size is kept as it is. A larger one is shrunk, until it or its box has so
# many pixels.
_KEPT_BYTES, _KEPT_PIXELS, _KEPT_QUALITY = 300_000, 640**2, 95
_COMPARED_SIDE = 128  # of thumbnails, in the search for near-copies


class Photograph(NamedTuple):
    name: str
    source: Path | bytes
    sha256: str  # of the file that was first given; empty if that cannot be read
    is_kept: bool = False  # whether `source` is a gallery's copy, named for its own checksum
    box: Box | None = None  # in shares of the upright picture, so that it fits a smaller copy too
    origin: Origin = Origin()

    def seen_by(self, model: Model) -> ImageSource:
        """Give the picture, cut to its box if the model was trained on images that were."""
        if not (self.box and model.card.preprocessing.crop):
            return self.source
        whole = shown(self.source, MAX_PIXELS)
        left, top, right, bottom = map(round, map(mul, self.box, whole.size * 2))
        return whole.crop((left, top, right, bottom))


Photographs = dict[str, list[Photograph]]


class Row(NamedTuple):
    name: str
    sha256: str
    picture: str  # the checksum of its copy
    thumbnail: bytes  # empty in an export without pictures
    features: Tensor  # [channels, h, w]
    box: Box | None  # as a `Photograph`'s
    origin: Origin
    group: str = ""


class Kept(NamedTuple):
    picture: str
    thumbnail: bytes
    was_there: bool


def with_examples(
    folder: Path,
    model: Model,
    before: Mapping[str, StoredClass],
    given: Photographs,
    progress: ProgressCallback,
) -> tuple[dict[str, StoredClass], int]:
    """Add the files that the classes lack. Return all the classes, and how many files were new."""
    new = {n: _lacking(folder, read_rows(folder, n, before), each) for n, each in given.items()}
    everything = [each for added in new.values() for each in added]
    kept = _keep_pictures(folder, model, everything, progress)
    _warn_of_shared_files(folder, before, new, kept)
    classes, done = dict(before), 0
    for name, added in new.items():
        held = read_rows(folder, name, before)
        origins = {
            each.sha256: each.origin for each in reversed(given[name]) if each.origin != Origin()
        }
        if added or any(origins.get(row.sha256, row.origin) != row.origin for row in held):
            progress("Encoding the photographs", done, len(everything))
            rows = {row.sha256: row for row in held + _encode_rows(model, added, kept)}
            placed = [
                row._replace(origin=origins.get(key, row.origin)) for key, row in rows.items()
            ]
            classes[name], done = write_class(folder, regrouped(placed)), done + len(added)
    return classes, done


def _lacking(folder: Path, rows: list[Row], given: list[Photograph]) -> list[Photograph]:
    """Pick the files that a class lacks, has with another box, or has lost its copy of.

    A file that is given without a box keeps the one that it had.
    """
    stored = {row.sha256: row for row in rows}
    boxes = {row.sha256: row.box for row in rows}
    boxes |= {each.sha256: each.box for each in reversed(given) if each.box}
    found: dict[str, Photograph] = {}
    for each in given:
        row, box = stored.get(each.sha256), boxes.get(each.sha256)
        has_copy = row and (each.is_kept or (folder / PICTURES / row.picture).is_file())
        if not row or row.box != box or not has_copy:
            found.setdefault(each.sha256 or each.name, each._replace(box=box))
    return list(found.values())


def _warn_of_shared_files(
    folder: Path,
    before: Mapping[str, StoredClass],
    new: Photographs,
    kept: Mapping[Photograph, Kept],
) -> None:
    labels, names = defaultdict(set), {}
    # The other classes are read only if a picture shows that one of them may have the file.
    if any(each.was_there for each in kept.values()):
        for label, stored in before.items():
            for checksum in read_class(folder, label, stored)["sha256"].to_pylist():
                labels[checksum].add(label)
    for label, added in new.items():
        for each in added:
            labels[each.sha256].add(label)
            names[each.sha256] = each.name
    shared = [(name, sorted(labels[sha])) for sha, name in names.items() if len(labels[sha]) > 1]
    if shared:
        found = listing((f"{name} ({listing(map(repr, each), 3)})" for name, each in shared), 3)
        log.warning(
            "These files are examples of more than one class, which confuses them: %s. To correct "
            "one, give it to `gallery build` under its right class alone.",
            found,
        )


def _keep_pictures(
    folder: Path, model: Model, given: list[Photograph], progress: ProgressCallback
) -> dict[Photograph, Kept]:
    """Store a copy of each photograph, and make its thumbnail."""
    first: dict[object, Photograph] = {}
    alike = {each: first.setdefault((each.sha256 or each.name, each.box), each) for each in given}
    names = {each: each.name for each in first.values()}
    kept = read_all(partial(_keep, folder, model), names, progress)
    return {each: kept[same] for each, same in alike.items()}


def _keep(folder: Path, model: Model, photograph: Photograph) -> Kept:
    """Keep the whole picture even if it has a box, since a later model may be trained uncut."""
    source = photograph.source
    if isinstance(source, Path) and photograph.is_kept:
        data = read_checked(source, source.name, f"give {photograph.name} among the examples")
        small = thumbnail(photograph.seen_by(model))
    else:
        small = thumbnail(photograph.seen_by(model))
        data = source if isinstance(source, bytes) else source.read_bytes()
        if len(data) > _KEPT_BYTES:
            left, top, right, bottom = photograph.box or (0, 0, 1, 1)
            area = round(_KEPT_PIXELS / ((right - left) * (bottom - top)))
            data = as_jpeg(shown(data, area), _KEPT_QUALITY)
    path = folder / PICTURES / hashlib.sha256(data).hexdigest()
    if not (was_there := path.is_file() and file_sha256(path) == path.name):
        write_whole({path: data})
    return Kept(path.name, small, was_there)


def _encode_rows(
    model: Model, given: list[Photograph], kept: Mapping[Photograph, Kept]
) -> list[Row]:
    images = decoded(model, ((each.name, each.seen_by(model)) for each in given))
    features = (row for _, batch in encoded(model, images) for row in batch.cpu())
    return [
        Row(e.name, e.sha256, kept[e].picture, kept[e].thumbnail, row, e.box, e.origin)
        for e, row in zip(given, features, strict=True)
    ]


def read_rows(folder: Path, name: str, classes: Mapping[str, StoredClass]) -> list[Row]:
    """Read a class's rows, of which there are none if it is not among `classes`."""
    if name not in classes:
        return []
    batch, rows = read_class(folder, name, classes[name]), []
    for each, features in zip(
        batch.drop_columns("features").to_pylist(), stored_features(batch), strict=True
    ):
        box, origin = each.pop("box", None), Origin(**each.pop("origin", {}))
        rows.append(Row(**each, features=features, box=box and tuple(box), origin=origin))
    return rows


def regrouped(rows: list[Row]) -> list[Row]:
    groups = groups_of([row.origin for row in rows], [row.thumbnail for row in rows])
    return [row._replace(group=group) for row, group in zip(rows, groups, strict=True)]


def write_class(folder: Path, rows: list[Row]) -> StoredClass:
    """Write a class's file, in order of checksum, so that the examples' order changes nothing."""
    ordered = sorted(rows, key=lambda row: row.sha256)
    columns: dict[str, Any] = dict(zip(Row._fields, zip(*ordered, strict=True), strict=True))
    maps = torch.stack(columns["features"]).permute(0, 2, 3, 1).float().contiguous().numpy()
    kind = pa.fixed_shape_tensor(pa.float32(), maps.shape[1:])
    columns["features"] = pa.ExtensionArray.from_storage(kind, rows_column(maps))
    columns["origin"] = [origin._asdict() for origin in columns["origin"]]
    data = shard_bytes(pa.record_batch(columns))
    checksum = hashlib.sha256(data).hexdigest()
    write_whole({class_file(folder, checksum): data})
    return StoredClass(sha256=checksum, examples=len(rows))


def groups_of(origins: Sequence[Origin], thumbnails: Sequence[ImageSource]) -> list[str]:
    """Name the groups of one class's photographs. An export's empty thumbnails all differ."""
    shape = (_COMPARED_SIDE, _COMPARED_SIDE, 3)
    pictures = [
        decode(each, _COMPARED_SIDE) if each else np.full(shape, [*place.to_bytes(3)], np.uint8)
        for place, each in enumerate(thumbnails)
    ]
    return group_names(origins, pictures)


def copies_of(origins: Sequence[Origin], thumbnails: Sequence[ImageSource]) -> list[str]:
    """Name the groups as if nothing were known but the photographs' pixels."""
    return groups_of(
        [UNGROUPED if UNGROUPED in origins else Origin()] * len(thumbnails), thumbnails
    )


def thumbnails(
    model: Model, given: list[Photograph], progress: ProgressCallback
) -> dict[Photograph, bytes]:
    names = {each: each.name for each in given}
    return read_all(lambda each: thumbnail(each.seen_by(model)), names, progress)


def read_all(
    read: Callable[[Item], Found], names: Mapping[Item, str], progress: ProgressCallback
) -> dict[Item, Found]:
    """Read the named items in parallel. If any cannot be read, the error names them all."""

    def attempt(item: Item) -> Found | str:
        try:
            return read(item)
        except UnreadableImage as error:
            return f"{names[item]} ({error.reason})"

    found = dict(zip(names, in_parallel(attempt, list(names), "Reading", progress), strict=True))
    if bad := [each for each in found.values() if isinstance(each, str)]:
        raise InputError(f"Cannot read {listing(bad)}. Mend them, or leave them out.")
    return {item: each for item, each in found.items() if not isinstance(each, str)}

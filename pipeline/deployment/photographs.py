"""A gallery's labelled photographs: listing them, and storing their copies and features."""

import hashlib
import io
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor

from ...models.checkpoint import Model
from ...models.errors import InputError, listing
from ...models.files import file_sha256, write_whole
from ...models.images import MAX_PIXELS, UnreadableImage, as_jpeg, image_name, shown, thumbnail
from ..data.archives import unpacked
from ..data.names import as_text, class_name, folded, require_distinct
from ..data.plan import unread
from ..data.prediction_inputs import SupportSet, each_image
from ..data.progress import ProgressCallback
from ..data.shards import rows_column, shard_bytes
from ..data.sources import read_source
from ..data.sources.base import Dataset, LabelOptions
from ..data.sources.folders import subfolders
from ..data.threads import in_parallel
from .gallery import (
    PICTURES,
    StoredClass,
    class_file,
    is_gallery,
    read_checked,
    read_class,
    read_manifest,
    stored_features,
)
from .labelling import decoded, encoded

log = logging.getLogger(__name__)
# A file up to this size is kept as it is. A larger one is shrunk to so many pixels.
_KEPT_BYTES, _KEPT_PIXELS, _KEPT_QUALITY = 300_000, 640**2, 95


class Photograph(NamedTuple):
    name: str
    source: Path | bytes
    sha256: str  # of the file that was first given; empty if that cannot be read
    is_kept: bool = False  # whether `source` is a gallery's copy, named for its own checksum


Photographs = dict[str, list[Photograph]]


@contextmanager
def photographs(
    given: SupportSet, options: LabelOptions, progress: ProgressCallback, one_will_do: bool = False
) -> Iterator[Photographs]:
    """List the photographs by class. `one_will_do` allows a single class.

    An archive stays unpacked until the block ends.
    """
    if isinstance(given, Mapping):
        yield _from_dict(given)
    elif not isinstance(given, str | os.PathLike):
        raise InputError("Examples are a folder, or a dict from class names to images.")
    elif is_gallery(path := Path(given).expanduser()):
        yield kept_photographs(path)
    else:
        with unpacked(path, progress) as root:
            # An archive's lone folder with folders in it is its wrapper, and not one class.
            is_wrapped = root != path and any(map(subfolders, subfolders(root)))
            fewest = 1 if one_will_do and not is_wrapped else 2
            source = read_source(root, False, replace(options, images=path), fewest)
            yield _from_layout(source, root, path)


def kept_photographs(folder: Path) -> Photographs:
    """List a gallery's own copies of its examples."""
    found = {}
    for label, stored in read_manifest(folder).classes.items():
        rows = read_class(folder, label, stored).select(["name", "sha256", "picture"]).to_pylist()
        found[label] = [
            Photograph(row["name"], folder / PICTURES / row["picture"], row["sha256"], True)
            for row in rows
        ]
    return found


def spelled_as(given: Photographs, labels: Collection[str]) -> Photographs:
    """Rename each class that differs from one of `labels` only as `a_b` does from `A B`."""
    spellings = {folded(label): label for label in labels}
    renamed = {n: n if n in labels else spellings.get(folded(n), n) for n in given}
    if changes := [f"{old!r} as {new!r}" for old, new in renamed.items() if old != new]:
        log.warning("Read as the gallery spells them: %s.", listing(changes))
    return {renamed[name]: each for name, each in given.items()}


def _from_layout(source: Dataset, root: Path, called: Path) -> Photographs:
    found = defaultdict(list)
    require_distinct(source.classes, called)

    def name(path: Path) -> str:
        return as_text(str(path if root == called else called / path.relative_to(root)))

    if left_out := unread(source)[0] | source.left_out:
        log.warning("Left out: %s.", listing(f"{name(p)} ({why})" for p, why in left_out.items()))
    for image in source.images:
        found[image.label].append(_file(image.path, name(image.path)))
    return dict(found)


def _from_dict(given: Mapping[str, object]) -> Photographs:
    found: Photographs = defaultdict(list)
    for key, images in given.items():
        if not (label := class_name(str(key))):
            raise InputError("A class's name is empty. Give it one.")
        for number, image in enumerate(each_image(images), 1):  # type: ignore[arg-type]
            if path := image_name(image):
                found[label].append(_file(Path(path), as_text(path)))
                continue
            try:
                data = image if isinstance(image, bytes) else _as_png(shown(image, MAX_PIXELS))
            except UnreadableImage as error:
                problem = f"Cannot read example {number} of {label!r} ({error.reason})"
                raise InputError(f"{problem}. Mend it, or leave it out.") from None
            checksum = hashlib.sha256(data).hexdigest()
            found[label].append(Photograph(f"{label}/{checksum[:12]}", data, checksum))
        if not found[label]:
            raise InputError(f"The class {label!r} has no example. Give it at least one.")
    require_distinct(found, "The dict")
    return dict(found)


def _file(path: Path, name: str) -> Photograph:
    with suppress(OSError):  # decoding will report it
        if path.stat().st_size:
            return Photograph(name, path, file_sha256(path))
    return Photograph(name, path, "")


def _as_png(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "PNG", compress_level=1, icc_profile=None)
    return file.getvalue()


class Row(NamedTuple):
    name: str
    sha256: str
    picture: str  # the checksum of its copy
    thumbnail: bytes  # empty in an export without pictures
    features: Tensor  # [channels, h, w]


class Kept(NamedTuple):
    picture: str
    thumbnail: bytes
    was_there: bool


def keep_pictures(
    folder: Path, given: list[Photograph], progress: ProgressCallback
) -> dict[str, Kept]:
    """Store a copy of each file, and list them by checksum. All unreadable files are named."""
    distinct = list({each.sha256 or each.name: each for each in reversed(given)}.values())[::-1]

    def keep(photograph: Photograph) -> Kept | str:
        try:
            return _keep(folder, photograph)
        except UnreadableImage as error:
            return f"{photograph.name} ({error.reason})"

    found = list(in_parallel(keep, distinct, "Reading", progress))
    if bad := [each for each in found if isinstance(each, str)]:
        raise InputError(f"Cannot read {listing(bad)}. Mend them, or leave them out.")
    return {
        p.sha256: kept for p, kept in zip(distinct, found, strict=True) if isinstance(kept, Kept)
    }


def _keep(folder: Path, photograph: Photograph) -> Kept:
    source = photograph.source
    if isinstance(source, Path) and photograph.is_kept:
        data = read_checked(source, source.name, f"give {photograph.name} among the examples")
        small = thumbnail(data)
    else:
        small = thumbnail(source)
        data = source if isinstance(source, bytes) else source.read_bytes()
        if len(data) > _KEPT_BYTES:
            data = as_jpeg(shown(data, _KEPT_PIXELS), _KEPT_QUALITY)
    path = folder / PICTURES / hashlib.sha256(data).hexdigest()
    if not (was_there := path.is_file() and file_sha256(path) == path.name):
        write_whole({path: data})
    return Kept(path.name, small, was_there)


def encode_rows(model: Model, given: list[Photograph], kept: Mapping[str, Kept]) -> list[Row]:
    images = decoded(model, ((each.name, each.source) for each in given))
    features = (row for _, batch in encoded(model, images) for row in batch.cpu())
    return [
        Row(each.name, each.sha256, kept[each.sha256].picture, kept[each.sha256].thumbnail, row)
        for each, row in zip(given, features, strict=True)
    ]


def stored_rows(batch: pa.RecordBatch) -> list[Row]:
    columns = [batch[name].to_pylist() for name in Row._fields[:-1]]
    return [Row(*each) for each in zip(*columns, stored_features(batch), strict=True)]


def write_class(folder: Path, rows: list[Row]) -> StoredClass:
    """Write a class's file, in order of checksum, so that the examples' order changes nothing."""
    *texts, features = zip(*sorted(rows, key=lambda row: row.sha256), strict=True)
    maps = torch.stack(features).permute(0, 2, 3, 1).float().contiguous().numpy()
    flat = rows_column(maps)
    tensors = pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.float32(), maps.shape[1:]), flat
    )
    data = shard_bytes(pa.record_batch([*map(pa.array, texts), tensors], names=Row._fields))
    checksum = hashlib.sha256(data).hexdigest()
    write_whole({class_file(folder, checksum): data})
    return StoredClass(sha256=checksum, examples=len(rows))

"""Writing a gallery's classes: each example's features, its thumbnail and a copy of its picture."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from ...models.checkpoint import Model
from ...models.errors import InputError, listing
from ...models.files import file_sha256, write_whole
from ...models.gallery import PICTURES, StoredClass, class_file, read_checked, stored_features
from ...models.images import UnreadableImage, as_jpeg, shown, thumbnail
from ...models.labelling.examples import decoded, encoded
from ..data.progress import ProgressCallback
from ..data.shards import rows_column, shard_bytes
from ..data.threads import in_parallel
from .sources import Photograph

# A file up to this size is kept as it is. A larger one is shrunk to so many pixels.
_KEPT_BYTES, _KEPT_PIXELS, _KEPT_QUALITY = 300_000, 640**2, 95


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
    """By each file's checksum. All are read before any is encoded, so a bad one is told at once."""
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
    """In order of checksum, so that it does not matter how the examples came in."""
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

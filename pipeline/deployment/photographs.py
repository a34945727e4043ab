"""A gallery's labelled photographs: listing them, and storing their copies and features."""

import hashlib
import io
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from operator import mul
from pathlib import Path
from typing import NamedTuple, TypeVar

import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor

from ...models.boxes import Box, Crop
from ...models.checkpoint import Card, Model
from ...models.errors import InputError, listing
from ...models.files import file_sha256, write_whole
from ...models.images import (
    MAX_PIXELS,
    ImageSource,
    UnreadableImage,
    as_jpeg,
    box_in_shares,
    image_name,
    shown,
    thumbnail,
)
from ..data.archives import unpacked
from ..data.names import as_text, class_name, folded, require_distinct
from ..data.pack import rows_column, shard_bytes
from ..data.plan import ignores_turns, unread
from ..data.prediction_inputs import SupportSet, each_image
from ..data.progress import ProgressCallback, in_parallel
from ..data.sources import read_source
from ..data.sources.base import Dataset, LabelledImage, LabelOptions
from ..data.sources.folders import subfolders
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

Item = TypeVar("Item")
Found = TypeVar("Found")

# A file up to this size is kept as it is. A larger one is shrunk, until it or its box has so
# many pixels.
_KEPT_BYTES, _KEPT_PIXELS, _KEPT_QUALITY = 300_000, 640**2, 95


class Photograph(NamedTuple):
    name: str
    source: Path | bytes
    sha256: str  # of the file that was first given; empty if that cannot be read
    is_kept: bool = False  # whether `source` is a gallery's copy, named for its own checksum
    box: Box | None = None  # in shares of the upright picture, so that it fits a smaller copy too

    def seen_by(self, model: Model) -> ImageSource:
        """Give the picture, cut to its box if the model was trained on images that were."""
        if not (self.box and model.card.preprocessing.crop):
            return self.source
        whole = shown(self.source, MAX_PIXELS)
        left, top, right, bottom = map(round, map(mul, self.box, whole.size * 2))
        return whole.crop((left, top, right, bottom))


Photographs = dict[str, list[Photograph]]


@contextmanager
def photographs(
    given: SupportSet,
    card: Card,
    options: LabelOptions,
    progress: ProgressCallback,
    one_will_do: bool = False,
) -> Iterator[Photographs]:
    """List the photographs by class. `one_will_do` allows a single class.

    Their bounding boxes are read if the card's model was trained on boxes. An archive stays
    unpacked until the block ends.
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
            crop = card.preprocessing.crop
            source = read_source(root, crop, replace(options, images=path), fewest)
            yield _from_layout(source, root, path, crop, progress)


def kept_photographs(folder: Path) -> Photographs:
    """List a gallery's own copies of its examples."""
    found = {}
    for label, stored in read_manifest(folder).classes.items():
        rows = stored_rows(read_class(folder, label, stored))
        found[label] = [
            Photograph(row.name, folder / PICTURES / row.picture, row.sha256, True, row.box)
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


def _from_layout(
    source: Dataset, root: Path, called: Path, crop: bool, progress: ProgressCallback
) -> Photographs:
    found = defaultdict(list)
    require_distinct(source.classes, called)

    def name(path: Path) -> str:
        return as_text(str(path if root == called else called / path.relative_to(root)))

    if left_out := unread(source)[0] | source.left_out:
        log.warning("Left out: %s.", listing(f"{name(p)} ({why})" for p, why in left_out.items()))
    boxed = [image for image in source.images if crop and image.box]
    as_stored = ignores_turns(source.layout, boxed)

    def place(image: LabelledImage) -> Box:
        assert image.box
        return box_in_shares(image.path, Crop(image.box, image.frame, as_stored))

    boxes = _read_all(place, {image: name(image.path) for image in boxed}, progress)
    for image in source.images:
        found[image.label].append(_file(image.path, name(image.path), boxes.get(image)))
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


def _read_all(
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


def _file(path: Path, name: str, box: Box | None = None) -> Photograph:
    with suppress(OSError):  # decoding will report it
        if path.stat().st_size:
            return Photograph(name, path, file_sha256(path), box=box)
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
    box: Box | None  # as a `Photograph`'s


class Kept(NamedTuple):
    picture: str
    thumbnail: bytes
    was_there: bool


def keep_pictures(
    folder: Path, model: Model, given: list[Photograph], progress: ProgressCallback
) -> dict[Photograph, Kept]:
    """Store a copy of each photograph, and make its thumbnail."""
    first: dict[object, Photograph] = {}
    alike = {each: first.setdefault((each.sha256 or each.name, each.box), each) for each in given}
    names = {each: each.name for each in first.values()}
    kept = _read_all(partial(_keep, folder, model), names, progress)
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


def encode_rows(
    model: Model, given: list[Photograph], kept: Mapping[Photograph, Kept]
) -> list[Row]:
    images = decoded(model, ((each.name, each.seen_by(model)) for each in given))
    features = (row for _, batch in encoded(model, images) for row in batch.cpu())
    return [
        Row(each.name, each.sha256, kept[each].picture, kept[each].thumbnail, row, each.box)
        for each, row in zip(given, features, strict=True)
    ]


def stored_rows(batch: pa.RecordBatch) -> list[Row]:
    columns = [batch[name].to_pylist() for name in Row._fields[:-2]]
    boxes = batch["box"].to_pylist() if "box" in batch.column_names else [None] * len(batch)
    columns += [stored_features(batch), [box and tuple(box) for box in boxes]]
    return [Row(*each) for each in zip(*columns, strict=True)]


def write_class(folder: Path, rows: list[Row]) -> StoredClass:
    """Write a class's file, in order of checksum, so that the examples' order changes nothing."""
    *texts, features, boxes = zip(*sorted(rows, key=lambda row: row.sha256), strict=True)
    maps = torch.stack(features).permute(0, 2, 3, 1).float().contiguous().numpy()
    flat = rows_column(maps)
    tensors = pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.float32(), maps.shape[1:]), flat
    )
    batch = pa.record_batch([*map(pa.array, texts), tensors], names=Row._fields[:-1])
    data = shard_bytes(batch.append_column("box", pa.array(boxes)) if any(boxes) else batch)
    checksum = hashlib.sha256(data).hexdigest()
    write_whole({class_file(folder, checksum): data})
    return StoredClass(sha256=checksum, examples=len(rows))

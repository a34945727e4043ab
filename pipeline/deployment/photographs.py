"""Listing the labelled photographs that a gallery command is given."""

import hashlib
import io
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from PIL import Image

from ...models.boxes import Box, Crop
from ...models.errors import InputError, listing
from ...models.files import file_sha256
from ...models.images import (
    MAX_PIXELS,
    UnreadableImage,
    box_in_shares,
    image_name,
    shown,
)
from ..data.archives import unpacked
from ..data.csv_tables import UNREAD_FORMATS
from ..data.groups import UNGROUPED, read_origin
from ..data.names import as_text, class_name, folded, require_distinct
from ..data.plan import ignores_turns, unread
from ..data.prediction_inputs import SupportSet, each_image
from ..data.progress import ProgressCallback
from ..data.reviewed import is_reviewed, reviewed_images
from ..data.sources import read_source
from ..data.sources.base import Dataset, LabelledImage, LabelOptions
from ..data.sources.folders import Tree, is_container, is_visit, subfolders
from ..data.sources.tables import SUFFIXES
from .class_files import Photograph, Photographs, read_all, read_rows
from .gallery import (
    PICTURES,
    StoredClass,
    is_gallery,
    read_manifest,
)

log = logging.getLogger(__name__)

_LABEL_SUFFIXES = (*SUFFIXES, *UNREAD_FORMATS, ".parquet")

# A whole gallery has two classes or more. Photographs to add, or to test on, may be of one.
Use = Literal["whole", "more", "test"]


@contextmanager
def photographs(
    given: SupportSet,
    crop: bool,
    options: LabelOptions,
    progress: ProgressCallback,
    use: Use = "whole",
) -> Iterator[Photographs]:
    """List the photographs by class, with their bounding boxes if `crop` is true.

    An archive stays unpacked until the block ends.
    """
    if isinstance(given, Mapping):
        yield _from_dict(given, options)
    elif not isinstance(given, str | os.PathLike):
        raise InputError("Examples are a folder, or a dict from class names to images.")
    elif is_gallery(path := Path(given).expanduser()):
        yield kept_photographs(path, read_manifest(path).classes)
    elif is_reviewed(path):
        if options.files or options.column or options.exclude or options.group_column:
            raise InputError(f"{path} came from `predict`, and takes no option for its layout.")
        yield _from_dict(reviewed_images(path, needs_all=use == "test"), options)
    else:
        with unpacked(path, progress) as root:
            # An archive's lone folder with folders in it is its wrapper, and not one class.
            is_wrapped = root != path and any(map(subfolders, subfolders(root)))
            fewest = 2 if use == "whole" or is_wrapped else 1
            options = replace(options, images=path, is_partial=True)
            source = _one_class(root, options) if fewest == 1 and root == path else None
            source = source or read_source(root, crop, options, fewest)
            yield _from_layout(source, root, path, crop, options, progress)


def _one_class(folder: Path, options: LabelOptions) -> Dataset | None:
    """Take a folder for the class of its name, if it has only images and folders of visits."""
    name = class_name(folder.resolve().name if folder.name in ("", "..") else folder.name)
    if options.files or options.depth is not None or not folder.is_dir() or is_container(name):
        return None
    tree = Tree(folder, options.within(folder).exclude)
    has_labels = any(file.suffix.lower() in _LABEL_SUFFIXES for file in tree.other_files)
    if has_labels or not tree.images or not all(map(is_visit, tree.children[()])):
        return None
    images = [
        LabelledImage(path, name, group=parts[0] if parts else None)
        for parts, paths in tree.images.items()
        for path in paths
    ]
    return Dataset(folder, "one class's folder", images)


def kept_photographs(folder: Path, classes: Mapping[str, StoredClass]) -> Photographs:
    """List a gallery's own copies of those classes' photographs."""
    return {
        label: [
            Photograph(r.name, folder / PICTURES / r.picture, r.sha256, True, r.box, r.origin)
            for r in read_rows(folder, label, classes)
        ]
        for label in classes
    }


def spelled_as(given: Photographs, labels: Collection[str]) -> Photographs:
    """Rename each class that differs from one of `labels` only as `a_b` does from `A B`."""
    spellings = {folded(label): label for label in labels}
    renamed = {n: n if n in labels else spellings.get(folded(n), n) for n in given}
    if changes := [f"{old!r} as {new!r}" for old, new in renamed.items() if old != new]:
        log.warning("Read as the gallery spells them: %s.", listing(changes))
    return {renamed[name]: each for name, each in given.items()}


def _from_layout(
    source: Dataset,
    root: Path,
    called: Path,
    crop: bool,
    options: LabelOptions,
    progress: ProgressCallback,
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

    boxes = read_all(place, {image: name(image.path) for image in boxed}, progress)
    for image in source.images:
        photograph = _file(image.path, name(image.path), boxes.get(image))
        found[image.label].append(_placed(photograph, options, image.group))
    return dict(found)


def _from_dict(given: Mapping[str, object], options: LabelOptions) -> Photographs:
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
    return {label: [_placed(each, options) for each in own] for label, own in found.items()}


def _placed(photograph: Photograph, options: LabelOptions, group: str | None = None) -> Photograph:
    origin = UNGROUPED if options.no_groups else read_origin(photograph.source, group)
    return photograph._replace(origin=origin)


def _file(path: Path, name: str, box: Box | None = None) -> Photograph:
    with suppress(OSError):  # decoding will report it
        if path.stat().st_size:
            return Photograph(name, path, file_sha256(path), box=box)
    return Photograph(name, path, "")


def _as_png(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "PNG", compress_level=1, icc_profile=None)
    return file.getvalue()

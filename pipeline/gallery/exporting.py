"""The copy of a gallery that an export holds."""

import os
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock

from ...models import VERSION
from ...models.errors import InputError
from ...models.files import write_whole
from ...models.gallery import (
    MANIFEST,
    MODEL,
    GalleryManifest,
    GalleryReader,
    read_class,
    read_manifest,
)
from .class_files import Row, stored_rows, write_class
from .editing import LOCK
from .model_folders import store_model


def copy_gallery(reader: GalleryReader, target: Path, pictures: bool) -> None:
    """Copy a gallery's model and features, with no path of this machine and no other file.

    The examples' thumbnails are copied only if `pictures` is true.
    """
    folder = reader.folder
    can_change = os.access(folder, os.W_OK) and not (folder / "MLmodel").exists()
    with FileLock(folder / LOCK) if can_change else nullcontext():
        manifest, classes = read_manifest(folder), {}
        for label, stored in manifest.classes.items():
            rows = _renamed(label, stored_rows(read_class(folder, label, stored)))
            if not pictures:
                rows = [row._replace(thumbnail=b"") for row in rows]
            elif not all(row.thumbnail for row in rows):
                raise InputError(
                    f"{folder} was exported without pictures. Export the gallery that it came "
                    "from, or leave out --pictures."
                )
            classes[label] = write_class(target, rows)
        model = store_model(folder / MODEL / manifest.model, reader.model(manifest), target)
    changes = {"written_by": VERSION, "model": model, "classes": classes}
    copied = GalleryManifest.model_validate(manifest.model_dump(exclude={"version"}) | changes)
    write_whole({target / MANIFEST: copied.model_dump_json(indent=1).encode()})


def _renamed(label: str, rows: list[Row]) -> list[Row]:
    """Name each example CLASS/FILE. Files of the same name also get the start of their SHA-256."""
    names = [f"{label}/{row.name.rpartition('/')[2]}" for row in rows]
    counts = Counter(names)
    return [
        row._replace(name=name if counts[name] == 1 else f"{name} ({row.sha256[:12]})")
        for name, row in zip(names, rows, strict=True)
    ]

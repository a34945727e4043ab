"""The layout of CUB-200-2011 and of NABirds: `images/`, with text files keyed by image id."""

from collections import Counter
from pathlib import Path

from ....models.errors import InputError
from ....models.images import Box
from ..names import class_name
from .base import Dataset, LabelledImage

_INDEX_FILES = ("images.txt", "classes.txt", "image_class_labels.txt")
_BOXES = "bounding_boxes.txt"


def read_cub(root: Path) -> Dataset | None:
    if not all((root / name).is_file() for name in _INDEX_FILES):
        return None
    files, names, labels = (_table(root / name) for name in _INDEX_FILES)
    boxes = _table(root / _BOXES) if (root / _BOXES).is_file() else {}
    # NABirds also lists the groups above its classes, which have no images and repeat names.
    used = {key: class_name(names[key]) for key in set(labels.values()) & names.keys()}
    repeats = Counter(used.values())
    ids = {key: f"{name} ({key})" if repeats[name] > 1 else name for key, name in used.items()}
    images = []
    for key, file in files.items():
        if labels.get(key) not in names:
            raise InputError(
                f"{root}: image {key} ({file}) has no class in image_class_labels.txt and "
                "classes.txt. Unpack the data set again."
            )
        box = _box(boxes[key], root / _BOXES) if key in boxes else None
        images.append(LabelledImage(root / "images" / file, ids[labels[key]], box))
    return Dataset(
        root, "NABirds" if (root / "hierarchy.txt").exists() else "CUB layout", images, ids
    )


def _table(path: Path) -> dict[str, str]:
    rows = [line.split(maxsplit=1) for line in path.read_text("utf-8-sig").splitlines()]
    if short := [row[0] for row in rows if len(row) == 1]:
        raise InputError(f"{path}: the line {short[0]!r} needs an id and a value.")
    return {row[0]: row[1].strip() for row in rows if row}


def _box(text: str, path: Path) -> Box:
    try:
        left, top, width, height = map(float, text.split())
    except ValueError:
        raise InputError(f"{path}: {text!r} is not x, y, width and height.") from None
    return left, top, left + width, top + height

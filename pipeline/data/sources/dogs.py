"""Stanford Dogs: `Images/<WordNet id>-<breed>/`, and an XML file for each in `Annotation/`."""

import re
from pathlib import Path
from xml.etree import ElementTree

from ....models.errors import InputError
from ....models.images import Box
from .base import Dataset, LabelledImage
from .folders import locate, read_class_folders, subfolders

_CLASS = re.compile(r"n\d{8}-.+")
_EDGES = ("xmin", "ymin", "xmax", "ymax")


def read_dogs(root: Path, boxes: bool) -> Dataset | None:
    folder = locate(root, "Images")
    if folder is None or not any(_CLASS.fullmatch(entry.name) for entry in subfolders(folder)):
        return None
    images = read_class_folders(folder).images
    if boxes and (annotations := locate(root, "Annotation")):
        images = [
            LabelledImage(i.path, i.label, _box(annotations / i.path.parent.name / i.path.stem))
            for i in images
        ]
    return Dataset(root, "Stanford Dogs", images)


def _box(path: Path) -> Box | None:
    """The largest, if there are several dogs: two cuts of one photograph would leak."""
    if not path.is_file():
        return None
    try:
        boxes = [
            [float(box.findtext(edge, "")) for edge in _EDGES]
            for box in ElementTree.parse(path).iterfind("object/bndbox")
        ]
        left, top, right, bottom = max(boxes, key=lambda b: (b[2] - b[0]) * (b[3] - b[1]))
    except (ElementTree.ParseError, ValueError):
        raise InputError(f"{path} holds no bounding box. Unpack the annotations again.") from None
    return left, top, right + 1, bottom + 1

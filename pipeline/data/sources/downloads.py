"""The papers' data sets as they are downloaded: CUB, NABirds, Aircraft, Dogs and Cars."""

import logging
import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ....models.errors import InputError
from ....models.images import Box
from ..names import class_name
from .base import Dataset, LabelledImage
from .folders import Tree, image_files, subfolders

log = logging.getLogger(__name__)

_CUB_INDEX = ("images.txt", "classes.txt", "image_class_labels.txt")
_CUB_BOXES = "bounding_boxes.txt"
_BREED = re.compile(r"n\d{8}-.+")
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_CARS_TEST_LABELS = "cars_test_annos_withlabels.mat"
# The classes of Stanford Cars (Krause et al., 2013), in the order of their ids.
_CAR_NAMES = Path(__file__).with_name("stanford-cars.txt")


def read_download(tree: Tree, boxes: bool) -> Dataset | None:
    """Read a source as one of those data sets, or give None if it is not one."""
    for top in tree.wrappers:
        if (
            found := _read_cub(top)
            or _read_aircraft(top)
            or _read_dogs(top, boxes)
            or _read_cars(top)
        ):
            kept = [image for image in found.images if image.path not in tree.excluded]
            return replace(found, root=tree.root, images=kept)
    return None


def _locate(root: Path, name: str) -> Path | None:
    """Find a download's folder, in any letter case, even if unpacking wrapped it in another."""
    places = subfolders(root)
    wrappers = [outer for outer in places if len(list(islice(outer.glob("[!._]*"), 2))) == 1]
    places += [inner for outer in wrappers for inner in subfolders(outer)]
    return next((place for place in reversed(places) if place.name.lower() == name.lower()), None)


def _read_cub(root: Path) -> Dataset | None:
    """Read the layout of CUB-200-2011 and NABirds: `images/`, and text files keyed by image id."""
    if not all((root / name).is_file() for name in _CUB_INDEX):
        return None
    files, names, labels = (_cub_table(root / name) for name in _CUB_INDEX)
    boxes = _cub_table(root / _CUB_BOXES) if (root / _CUB_BOXES).is_file() else {}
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
        box = _cub_box(boxes[key], root / _CUB_BOXES) if key in boxes else None
        images.append(LabelledImage(root / "images" / file, ids[labels[key]], box))
    return Dataset(
        root, "NABirds" if (root / "hierarchy.txt").exists() else "CUB layout", images, ids
    )


def _cub_table(path: Path) -> dict[str, str]:
    rows = [line.split(maxsplit=1) for line in path.read_text("utf-8-sig").splitlines()]
    if short := [row[0] for row in rows if len(row) == 1]:
        raise InputError(f"{path}: the line {short[0]!r} needs an id and a value.")
    return {row[0]: row[1].strip() for row in rows if row}


def _cub_box(text: str, path: Path) -> Box:
    left, top, width, height = _four_numbers(text, path)
    return left, top, left + width, top + height


def _four_numbers(text: str, path: Path) -> Box:
    try:
        first, second, third, fourth = map(float, text.split())
    except ValueError:
        raise InputError(f"{path}: {text!r} is not the four numbers of a box.") from None
    return first, second, third, fourth


def _read_aircraft(root: Path) -> Dataset | None:
    """Read FGVC-Aircraft's `images/` by variant, which is the finest of its three labels."""
    folder = root / "data" if (root / "data").is_dir() else root
    lists = [folder / f"images_variant_{part}.txt" for part in ("trainval", "test")]
    if not all(path.is_file() for path in lists):
        return None
    path = folder / "images_box.txt"
    boxes = {}
    for key, text in (_cub_table(path) if path.is_file() else {}).items():
        left, top, right, bottom = _four_numbers(text, path)
        boxes[key] = (left - 1, top - 1, right, bottom)  # it counts from one, with both ends
    images = [
        LabelledImage(folder / "images" / f"{key}.jpg", class_name(variant), boxes.get(key))
        for each in lists
        for key, variant in _cub_table(each).items()
    ]
    return Dataset(root, "FGVC-Aircraft", images)


def _read_dogs(root: Path, boxes: bool) -> Dataset | None:
    """Read `Images/<WordNet id>-<breed>/`, with an XML file for each image in `Annotation/`."""
    folder = _locate(root, "Images")
    if folder is None or not any(_BREED.fullmatch(entry.name) for entry in subfolders(folder)):
        return None
    images = [
        LabelledImage(file, class_name(breed.name))
        for breed in subfolders(folder)
        for file in image_files(breed)
    ]
    if boxes and (annotations := _locate(root, "Annotation")):
        images = [
            LabelledImage(i.path, i.label, _dog_box(annotations / i.path.parent.name / i.path.stem))
            for i in images
        ]
    return Dataset(root, "Stanford Dogs", images)


def _dog_box(path: Path) -> Box | None:
    """Read the largest box, since two cuts of one photograph would leak."""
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


def _read_cars(root: Path) -> Dataset | None:
    """Read either of the two official downloads of Stanford Cars."""
    if (folder := _locate(root, "car_ims")) is not None:
        index = _car_index(root, "cars_annos.mat")
        ids = _car_ids(index)
        return Dataset(root, "Stanford Cars", _car_images(index, folder, ids), ids)
    if (folder := _locate(root, "cars_train")) is None:
        return None
    ids = _car_ids(_car_index(root, "cars_meta.mat"))
    images = _car_images(_car_index(root, "cars_train_annos.mat"), folder, ids)
    left_out = {}
    if (folder := _locate(root, "cars_test")) is not None:
        if labels := _find_in_devkit(root, _CARS_TEST_LABELS):
            images += _car_images(labels, folder, ids)
        else:
            left_out = dict.fromkeys(image_files(folder), f"its label is in {_CARS_TEST_LABELS}")
            log.warning(
                "cars_test is left out, which is half of the data set. Its labels are a download "
                "of their own: put %s in %s.",
                _CARS_TEST_LABELS,
                root,
            )
    return Dataset(root, "Stanford Cars", images, ids, left_out=left_out)


def with_car_ids(source: Dataset) -> Dataset:
    """If every class is one of Stanford Cars', give each its id and its official spelling."""
    ids = dict(enumerate(_CAR_NAMES.read_text().splitlines(), 1))
    # One name has a slash, which a folder's name replaces, drops or ends at.
    official = {_letters(part): n for n in ids.values() for part in (n, n.partition("/")[0])}
    if not all(_letters(label) in official for label in source.classes):
        return source
    names = {label: official[_letters(label)] for label in source.classes}
    return replace(
        source,
        layout=f"Stanford Cars, as {source.layout}",
        images=[replace(image, label=names[image.label]) for image in source.images],
        ids={str(number): name for number, name in ids.items()} | names,
        folders={split: sorted(map(names.__getitem__, c)) for split, c in source.folders.items()},
    )


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _find_in_devkit(root: Path, name: str) -> Path | None:
    devkit = _locate(root, "devkit")
    places = [root / name, *([devkit / name] if devkit else [])]
    return next((path for path in places if path.is_file()), None)


def _car_index(root: Path, name: str) -> Path:
    if (path := _find_in_devkit(root, name)) is None:
        raise InputError(
            f"{root} has the images of Stanford Cars, but not {name}, which labels them. Put it "
            "in that folder, or unpack the devkit there."
        )
    return path


def _variable(path: Path, name: str) -> list[Any]:
    from scipy.io import loadmat, matlab  # slow to import

    try:
        value = loadmat(path, simplify_cells=True)[name]
    except (matlab.MatReadError, ValueError, KeyError, IndexError, TypeError, OSError):
        raise InputError(f"{path} is damaged: {name} cannot be read. Download it again.") from None
    return [value] if isinstance(value, dict | str) else list(value)


def _car_ids(path: Path) -> dict[str, str]:
    return {str(number): str(name) for number, name in enumerate(_variable(path, "class_names"), 1)}


def _car_images(index: Path, folder: Path, ids: dict[str, str]) -> list[LabelledImage]:
    images = []
    for row in _variable(index, "annotations"):
        try:
            file = Path(row.get("fname") or row["relative_im_path"]).name
            left, top, right, bottom = (float(row[f"bbox_{e}"]) for e in ("x1", "y1", "x2", "y2"))
            label = ids[str(int(row["class"]))]
        except KeyError:
            raise InputError(
                f"{index} does not give each image a file, a box and a class. Download it again."
            ) from None
        # MATLAB counts from one, and includes both ends.
        images.append(LabelledImage(folder / file, label, (left - 1, top - 1, right, bottom)))
    return images

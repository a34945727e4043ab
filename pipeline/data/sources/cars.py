"""Stanford Cars: its two official downloads, and copies that were sorted into class folders."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....models.errors import InputError
from .base import Dataset, LabelledImage
from .folders import image_files, locate

log = logging.getLogger(__name__)

_TEST_LABELS = "cars_test_annos_withlabels.mat"
# The data set's classes (Krause et al., 2013), in the order of their ids.
_NAMES = Path(__file__).with_name("stanford-cars.txt")


def read_cars(root: Path) -> Dataset | None:
    if (folder := locate(root, "car_ims")) is not None:
        index = _index_file(root, "cars_annos.mat")
        ids = _ids(index)
        return Dataset(root, "Stanford Cars", _images(index, folder, ids), ids)
    if (folder := locate(root, "cars_train")) is None:
        return None
    ids = _ids(_index_file(root, "cars_meta.mat"))
    images = _images(_index_file(root, "cars_train_annos.mat"), folder, ids)
    left_out = {}
    if (folder := locate(root, "cars_test")) is not None:
        if labels := _find(root, _TEST_LABELS):
            images += _images(labels, folder, ids)
        else:
            left_out = dict.fromkeys(image_files(folder), f"its label is in {_TEST_LABELS}")
            log.warning(
                "cars_test is left out, which is half of the data set. Its labels are a download "
                "of their own: put %s in %s.",
                _TEST_LABELS,
                root,
            )
    return Dataset(root, "Stanford Cars", images, ids, left_out=left_out)


def with_car_ids(source: Dataset) -> Dataset:
    """If every class is one of the data set's, give each its id and its official spelling."""
    ids = dict(enumerate(_NAMES.read_text().splitlines(), 1))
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


def _find(root: Path, name: str) -> Path | None:
    devkit = locate(root, "devkit")
    places = [root / name, *([devkit / name] if devkit else [])]
    return next((path for path in places if path.is_file()), None)


def _index_file(root: Path, name: str) -> Path:
    if (path := _find(root, name)) is None:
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


def _ids(path: Path) -> dict[str, str]:
    return {str(number): str(name) for number, name in enumerate(_variable(path, "class_names"), 1)}


def _images(index: Path, folder: Path, ids: dict[str, str]) -> list[LabelledImage]:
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

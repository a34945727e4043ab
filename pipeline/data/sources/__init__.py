"""Finding the labelled images under a folder."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from ....models.errors import InputError
from ..names import require_distinct
from .base import Dataset
from .cars import read_cars, with_car_ids
from .cub import read_cub
from .dogs import read_dogs
from .folders import has_images, read_class_folders, subfolders, visible, warn_if_too_high
from .labels import SHEETS, read_label_file, read_labelled
from .split_folders import read_divided


def read_source(root: Path, boxes: bool = False) -> Dataset:
    """The first layout that `root` fits. Without `boxes`, a layout may leave them unread."""
    if root.is_file() and root.suffix.lower() in SHEETS:
        return read_label_file(root)
    if not root.exists():
        raise InputError(f"{root} does not exist. Check the path.")
    if not root.is_dir():
        raise InputError(
            f"{root} is not a folder. Give one with a subfolder for each class, or a zip or "
            "tar of it."
        )
    source = (
        read_cub(root)
        or read_dogs(root, boxes)
        or read_cars(root)
        or read_labelled(root)
        or _read_wrapped(root, boxes)
        or with_car_ids(read_divided(root) or warn_if_too_high(read_class_folders(root)))
    )
    if not source.ids:  # which would tell its classes apart
        require_distinct(source.classes, root)
    return source


def _read_wrapped(root: Path, boxes: bool) -> Dataset | None:
    """An archive unpacks into a folder of its own, which would otherwise be the only class."""
    holders = list(islice(filter(has_images, subfolders(root)), 2))
    if len(holders) != 1 or root.resolve().is_relative_to(holders[0].resolve()):
        return None
    has_sheet = any(path.suffix.lower() in SHEETS for path in visible(holders[0]))
    if not has_sheet and not any(map(has_images, subfolders(holders[0]))):
        return None
    return replace(read_source(holders[0], boxes), root=root)

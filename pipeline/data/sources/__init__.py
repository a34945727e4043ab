"""Finding the labelled images under a folder."""

from pathlib import Path

from ....models.errors import InputError
from .base import Source
from .cars import read_cars, with_car_ids
from .cub import read_cub
from .divided import read_divided
from .dogs import read_dogs
from .folders import read_class_folders


def read_source(root: Path, boxes: bool = False) -> Source:
    """The first layout that `root` fits. Without `boxes`, a layout may leave them unread."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give one with a subfolder for each class.")
    return (
        read_cub(root)
        or read_dogs(root, boxes)
        or read_cars(root)
        or with_car_ids(read_divided(root) or read_class_folders(root))
    )

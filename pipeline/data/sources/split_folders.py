"""Class folders under `train/`, `val/` and `test/`."""

import logging
from pathlib import Path

from ....models.errors import listing
from ..names import SPELLINGS, Splits
from .base import Dataset, LabelledImage
from .folders import has_images, read_class_folders, subfolders

log = logging.getLogger(__name__)


def read_divided(root: Path) -> Dataset | None:
    folders = subfolders(root)
    # A class may be called "train", but then it holds no class folders of its own.
    parts = [
        (SPELLINGS[folder.name.lower()], folder)
        for folder in folders
        if folder.name.lower() in SPELLINGS and any(map(has_images, subfolders(folder)))
    ]
    splits = {split for split, _ in parts}
    if "train" not in splits or len(splits) < 2:
        return None
    images: list[LabelledImage] = []
    classes: Splits = {}
    for split, folder in parts:
        part = read_class_folders(folder)
        images += part.images
        classes[split] = sorted({*classes.get(split, []), *part.classes})
    others = sorted(set(folders) - {folder for _, folder in parts})
    if unread := [folder.name for folder in others if has_images(folder)]:
        log.warning(
            "Left out, since only class folders under train, val and test are read: %s.",
            listing(unread),
        )
    return Dataset(root, "class folders under train, val and test", images, folders=classes)

"""One folder for each class."""

import logging
import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from ....models.errors import InputError, listing
from ....models.images import READABLE, UNREADABLE
from ..names import class_name
from .base import Dataset, LabelledImage

log = logging.getLogger(__name__)

CLASS_FOLDERS = "class folders"
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def visible(folder: Path) -> list[Path]:
    """A folder's entries, without those that operating systems and notebooks leave."""
    return [path for path, _ in _entries(folder)]


def _entries(folder: Path) -> list[tuple[Path, bool]]:
    """With whether each is a folder, which the listing knows without asking the disk again."""
    with os.scandir(folder) as listed:
        shown = (e for e in listed if e.name[0] != "." and e.name.lower() not in _CLUTTER)
        found = sorted((e.name, Path(e).is_dir() if e.is_symlink() else e.is_dir()) for e in shown)
    return [(folder / name, is_folder) for name, is_folder in found]


def is_picture(path: Path) -> bool:
    """Formats that cannot be read count too, so that they are reported and not passed over."""
    return path.suffix.lower() in READABLE or path.suffix.lower() in UNREADABLE


def subfolders(folder: Path) -> list[Path]:
    return [path for path, is_folder in _entries(folder) if is_folder]


def locate(root: Path, name: str) -> Path | None:
    """A download's folder, in any letter case, even if unpacking wrapped it in another."""
    places = [*subfolders(root)]
    places += [inner for outer in places if _is_wrapper(outer) for inner in subfolders(outer)]
    return next((place for place in reversed(places) if place.name.lower() == name.lower()), None)


def _is_wrapper(folder: Path) -> bool:
    return len(list(islice(folder.glob("[!._]*"), 2))) == 1


def all_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """At any depth, in order of name. Links are followed, but no folder is entered twice."""
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    for entry, is_folder in _entries(folder):
        if is_folder:
            yield from all_files(entry, seen)
        else:
            yield entry


def image_files(folder: Path) -> Iterator[Path]:
    return filter(is_picture, all_files(folder, set()))


def has_images(folder: Path) -> bool:
    return any(image_files(folder))


def read_class_folders(root: Path, is_image: Callable[[Path], bool] = is_picture) -> Dataset:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give one with a subfolder for each class.")
    images: list[LabelledImage] = []
    passed_over = []
    for entry in visible(root):
        files = list(filter(is_image, all_files(entry, {root.resolve()}))) if entry.is_dir() else []
        images += [LabelledImage(file, class_name(entry.name)) for file in files]
        if not files and (entry.is_dir() or is_image(entry)):
            passed_over.append(entry.name)
    if not images:
        is_flat = any(map(is_image, visible(root)))
        raise InputError(
            f"{root} has no class folders with images. Put each class's images in a subfolder "
            f"named for it, such as {root / 'sparrow' / '1.jpg'}, or add a CSV of filename,label."
            + " If it is itself a class, give a folder that holds it."
            * is_flat
        )
    if passed_over:
        log.warning("Not class folders with images, so left out: %s.", listing(passed_over))
    return Dataset(root, CLASS_FOLDERS, images)

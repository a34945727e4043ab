"""One folder for each class."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ....models.errors import InputError, listing
from ..names import class_name
from .base import LabelledImage, Source

log = logging.getLogger(__name__)

_PICTURES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm"),
    *(".tif", ".tiff", ".webp"),
    # Listed too, so that they are reported as unreadable instead of being passed over.
    *(".arw", ".cr2", ".cr3", ".dng", ".heic", ".heif", ".nef", ".orf", ".raf"),
}


def visible(folder: Path) -> list[Path]:
    """A folder's entries, without those that operating systems and notebooks leave."""
    entries = folder.iterdir()
    return sorted(e for e in entries if not e.name.startswith(".") and e.name != "__MACOSX")


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible(folder) if entry.is_dir()]


def locate(root: Path, name: str) -> Path | None:
    """A download's folder, in any letter case, even if unpacking wrapped it in another."""
    places = [*subfolders(root)]
    places += [inner for outer in places if _is_wrapper(outer) for inner in subfolders(outer)]
    return next((place for place in reversed(places) if place.name.lower() == name.lower()), None)


def _is_wrapper(folder: Path) -> bool:
    return len(list(islice(folder.glob("[!._]*"), 2))) == 1


def image_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The image files at any depth, in order of name. Links are followed, but not in circles."""
    real = folder.resolve()
    if real in above:
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from image_files(entry, (*above, real))
        elif entry.suffix.lower() in _PICTURES:
            yield entry


def has_images(folder: Path) -> bool:
    return any(image_files(folder))


def read_class_folders(root: Path) -> Source:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give one with a subfolder for each class.")
    images: list[LabelledImage] = []
    passed_over = []
    for entry in visible(root):
        files = list(image_files(entry, (root.resolve(),))) if entry.is_dir() else []
        images += [LabelledImage(file, class_name(entry.name)) for file in files]
        if not files and (entry.is_dir() or entry.suffix.lower() in _PICTURES):
            passed_over.append(entry.name)
    if not images:
        raise InputError(
            f"{root} has no class folders with images. Put each class's images in a subfolder "
            f"named for it, such as {root / 'sparrow' / '1.jpg'}."
        )
    if passed_over:
        log.warning("Not class folders with images, so left out: %s.", listing(passed_over))
    return Source(root, "class folders", images)

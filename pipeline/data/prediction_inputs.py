"""The queries and the support set that `predict` is given: files, folders or images in memory."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from ...models.errors import InputError, listing
from ...models.images import ImageSource, holds_image, require_image_array, snapshot
from .names import as_text, class_name, require_distinct
from .sources.folders import all_files, is_container, is_picture, subfolders

log = logging.getLogger(__name__)

Images = ImageSource | Iterable[ImageSource]  # a path may be a folder's
SupportSet = str | os.PathLike[str] | Mapping[str, Images]


def each_image(images: Images) -> Iterable[ImageSource]:
    """List one image, a folder's or an iterable's, which is read only as far as it is asked for.

    A camera's or a video's reader may fill one array or PIL image again and again, so each frame
    is copied before the next is asked for.
    """
    if isinstance(images, str | os.PathLike):
        return _files(Path(images))
    is_one_array = isinstance(images, np.ndarray) and images.ndim in (0, 2, 3)
    if is_one_array or isinstance(images, bytes) or not isinstance(images, Iterable):
        return [snapshot(checked_image(images))]
    return _with_folders_opened(images)


def _with_folders_opened(images: Iterable[object]) -> Iterator[ImageSource]:
    for image in images:
        if isinstance(image, str | os.PathLike) and Path(image).is_dir():
            yield from _files(Path(image))
        elif isinstance(images, list | tuple | np.ndarray):  # which hold all their images at once
            yield checked_image(image)
        else:
            yield snapshot(checked_image(image))


def checked_image(image: object) -> ImageSource:
    if isinstance(image, np.ndarray):
        require_image_array(image)
    elif not isinstance(image, str | os.PathLike | bytes | Image.Image):
        raise InputError(
            "An image is a path, a file's bytes, a PIL image or a NumPy array, not "
            f"{type(image).__name__}."
        )
    return image


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give image files, or folders of them.")
    if not path.is_dir():
        return [path]
    with _image_filter(path) as is_image:
        found = list(filter(is_image, all_files(path, set())))
    if not found:
        raise InputError(f"{path} has no images in it. Give image files, or folders of them.")
    return found


@contextmanager
def _image_filter(folder: Path) -> Iterator[Callable[[Path], bool]]:
    """Yield a test of whether a file is an image, and afterwards warn of those that were not."""
    others: list[str] = []

    def is_image(path: Path) -> bool:
        if is_picture(path) or holds_image(path):
            return True
        others.append(as_text(str(path.relative_to(folder))))
        return False

    yield is_image
    if others:
        log.warning(
            "These files in %s are not images, so they are left out: %s.", folder, listing(others)
        )


def support_images(support: SupportSet) -> dict[str, list[ImageSource]]:
    """Read a support set: a folder of class folders, or a dict from class names to images."""
    if isinstance(support, Mapping):
        return {name: list(each_image(images)) for name, images in support.items()}
    if not isinstance(support, str | os.PathLike):
        raise InputError("The support set is a folder, or a dict from class names to images.")
    examples: dict[str, list[ImageSource]] = defaultdict(list)
    if not (root := Path(support)).is_dir():
        raise InputError(f"{root} is not a folder. Give one with a subfolder for each class.")
    with _image_filter(root) as is_image:
        files = list(filter(is_image, all_files(root, set())))
    for file in files:
        if file.parent != root:
            examples[class_name(file.relative_to(root).parts[0])].append(file)
    if not examples or all(is_container(f.name) and subfolders(f) for f in subfolders(root)):
        raise InputError(
            f"{root} has no class folders with images directly inside it. Give a folder that has "
            f"one for each class, such as {root / 'sparrow' / '1.jpg'}."
        )
    if loose := [file.name for file in files if file.parent == root]:
        log.warning(
            "These images are in no class's folder, so they are left out: %s.", listing(loose)
        )
    try:
        require_distinct(examples, support)
    except InputError as doubt:  # here they cannot leak between splits
        log.warning("%s", doubt)
    if len(examples) < 2:
        raise InputError(f"{support} has one class folder. Add examples of at least one more.")
    return examples

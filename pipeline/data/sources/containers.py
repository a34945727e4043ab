"""Folders that are named for what they hold, such as `train` or `images`, and not for a class."""

from collections import defaultdict
from collections.abc import Iterable

from ..names import SPELLINGS, split_in, words

# What these hold is not photographs, even where it is images.
_BESIDE_IMAGES = {"annotation", "annotations", "masks", "segmentations", "trimaps", "thumbnails"}
_WORDS = {
    *("train", "training", "trainval", "val", "valid", "validation", "test", "testing"),
    *("image", "images", "img", "imgs", "jpegimages", "photos", "jpg", "jpgs", "data", "dataset"),
    *("labels", "unlabeled", "unlabelled", *_BESIDE_IMAGES),
}
_FILLERS = {"all", "background", "evaluation", "meta", "raw", "resized", "set", "split", "small"}


def is_container(name: str) -> bool:
    own = set(words(name))
    return name.isascii() and bool(own & _WORDS) and own <= _WORDS | _FILLERS


def is_beside_images(name: str) -> bool:
    return is_container(name) and bool(_BESIDE_IMAGES.intersection(words(name)))


def containers(names: Iterable[str]) -> set[str]:
    """Among a folder's subfolders. Some are known by their siblings: `cars_train`, `cars_test`."""
    found, parts = set(), defaultdict[tuple[str, ...], list[str]](list)
    for name in names:
        if is_container(name):
            found.add(name)
        if split_in(name):
            parts[tuple(word for word in words(name) if word not in SPELLINGS)].append(name)
    for siblings in parts.values():
        if len(splits := set(map(split_in, siblings))) > 1 and "train" in splits:
            found.update(siblings)
    return found

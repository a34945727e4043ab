"""Folders that are named for what they hold, such as `train` or `images`, and not for a class."""

from collections import Counter
from collections.abc import Iterable

from ..names import SPELLINGS, split_in, words

# What these hold is not photographs, even where it is images.
_BESIDE_IMAGES = {"annotation", "annotations", "masks", "segmentations", "trimaps", "thumbnails"}
_SURE = {
    *("train", "training", "trainval", "val", "valid", "validation", "test", "testing"),
    *("image", "images", "img", "imgs", "jpegimages", "unlabeled", "unlabelled", *_BESIDE_IMAGES),
}
# Beside classes, and with no folders of its own, one of these is a class too.
_LIKELY = {"photos", "jpg", "jpgs", "data", "dataset", "labels", "eval", "evaluation"}
_FILLERS = {"all", "background", "extra", "full", "meta", "mini", "part", "raw", "resized", "set"}
_FILLERS |= {"small", "split"}


def is_container(name: str) -> bool:
    own = set(words(name))
    return name.isascii() and bool(own & (_SURE | _LIKELY)) and own <= _SURE | _LIKELY | _FILLERS


def could_be_a_class(name: str) -> bool:
    """Of a container. `base` and `novel` are words for other things too."""
    return not _SURE.intersection(words(name)) and (is_container(name) or name.lower() in SPELLINGS)


def is_beside_images(name: str) -> bool:
    return is_container(name) and bool(_BESIDE_IMAGES.intersection(words(name)))


def containers(given: Iterable[str]) -> set[str]:
    """Among sibling folders, by which some are known: `cars_train`, or `skin_images_part_2`."""
    names = list(given)
    found = set(filter(is_container, names))
    spelled = Counter(tuple(words(name)) for name in names)
    found |= {
        n for n in names if spelled[tuple(words(n))] > 1 and {"images", "part"} <= {*words(n)}
    }
    parts = set(filter(split_in, names))
    splits = set(map(split_in, parts))
    is_divided = "train" in splits and len(splits) > 1 and 2 * len(found | parts) >= len(names)
    return found | parts if is_divided else found

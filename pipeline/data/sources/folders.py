"""Walking a source's folders, and taking the classes from them."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from ....models.errors import InputError, listing
from ....models.images import READABLE, UNREADABLE
from ..names import GROUP_HEADING, Split, Splits, class_name, is_placeholder, split_in, words
from .base import Dataset, LabelledImage, Reading, as_split

Parts = tuple[str, ...]  # a folder's path from the root

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "fewsweep-workspace"}
# What these hold is not photographs, even where it is images.
_NOT_PHOTOGRAPHS = {"annotation", "annotations", "masks", "segmentations", "trimaps", "thumbnails"}
_CONTAINER_WORDS = _NOT_PHOTOGRAPHS | {
    *("train", "training", "trainval", "val", "valid", "validation", "test", "testing", "eval"),
    *("evaluation", "query", "queries", "gallery", "support", "unlabeled", "unlabelled", "labels"),
    *("image", "images", "img", "imgs", "jpegimages", "photos", "jpg", "jpgs", "data", "dataset"),
}
_FILLERS = {"all", "background", "extra", "full", "meta", "mini", "part", "raw", "resized", "set"}
_FILLERS |= {"small", "split"}
_ALSO_THINGS = {"train", "base", "novel", "dev"}  # among class folders, these are classes


def _entries(folder: Path) -> list[tuple[str, bool]]:
    """List a folder's names, and whether each is a folder, without what other programs leave."""
    with os.scandir(folder) as listed:
        shown = (e for e in listed if not e.name.startswith((".", "~$")))
        shown = (e for e in shown if e.name.lower() not in _CLUTTER)
        return sorted((e.name, Path(e).is_dir() if e.is_symlink() else e.is_dir()) for e in shown)


def _is_ours(names: Collection[str]) -> bool:
    """Whether a folder with these entries is a gallery, a workspace, a report or a pack."""
    marks = (
        {"gallery.json", "classes", "model"},
        {"mlflow.db", "sweeps"},
        {"report.html", "figures"},
    )
    is_pack = "manifest.json" in names and "images-train-00000.arrow" in names
    return is_pack or any(mark.issubset(names) for mark in marks)


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name, is_folder in _entries(folder) if is_folder]


def all_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the files at any depth, by name. Links are followed, and no folder is entered twice."""
    if (real := folder.resolve()) in seen:
        return
    entries = _entries(folder)
    if seen and _is_ours(dict(entries)):
        return
    seen.add(real)
    for name, is_folder in entries:
        yield from all_files(folder / name, seen) if is_folder else [folder / name]


def is_picture(path: Path) -> bool:
    """Whether it is named as an image. An unreadable format counts, so that it is reported."""
    return path.suffix.lower() in READABLE or path.suffix.lower() in UNREADABLE


def image_files(folder: Path) -> Iterator[Path]:
    return filter(is_picture, all_files(folder, set()))


def is_container(name: str) -> bool:
    """Whether a folder is named for what it holds, as `train` or `images` is, not for a class."""
    own = set(words(name))
    is_worded = name.isascii() and bool(own & _CONTAINER_WORDS)
    return (is_worded and own <= _CONTAINER_WORDS | _FILLERS) or is_placeholder(name)


def is_visit(name: str) -> bool:
    """Whether a folder is named for an occasion, as `visit 2`, `day_3` and `2024-05-01` are."""
    word = "".join(words(name)[:1])
    is_date = re.match(r"(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d(?!\d)", name)
    is_numbered = re.search(r"\d|[\W_]\w$", name)  # unlike `Day lily` or `Station wagon`
    return bool(is_date or (is_numbered and (word == "day" or GROUP_HEADING.fullmatch(word))))


def holds_no_photographs(name: str) -> bool:
    return is_container(name) and bool(_NOT_PHOTOGRAPHS.intersection(words(name)))


class Tree:
    """The files under a source's root, which is walked once."""

    def __init__(self, root: Path, exclude: Collection[Path] = ()) -> None:
        self.root = root
        self.images: dict[Parts, list[Path]] = defaultdict(list)  # by the folder that holds them
        self.other_files: list[Path] = []
        self.excluded: set[Path] = set()
        for path in all_files(root, set()):
            if any(map(path.is_relative_to, exclude)):
                self.excluded.add(path)
            elif is_picture(path):
                self.images[self.folder_of(path)].append(path)
            else:
                self.other_files.append(path)
        self.children: dict[Parts, set[str]] = defaultdict(set)  # that have images below them
        for folder in self.images:
            for level, name in enumerate(folder):
                self.children[folder[:level]].add(name)

    def folder_of(self, path: Path) -> Parts:
        return path.parts[len(self.root.parts) : -1]

    @cached_property
    def wrappers(self) -> list[Path]:
        """The root and each lone folder inside it, such as an archive unpacks into."""
        folder: Parts = ()
        while len(self.children[folder]) == 1:
            folder += tuple(self.children[folder])
        return [self.root.joinpath(*folder[:level]) for level in range(len(folder) + 1)]

    @cached_property
    def containers(self) -> set[Parts]:
        """The folders that are not classes, by their own names or their siblings'."""
        found: set[Parts] = set()
        for parent, names in sorted(self.children.items()):
            own = set(filter(is_container, names))
            own |= {name for name in names if {"images", "part"} <= {*words(name)}}
            parts = set(filter(split_in, names))  # such as cars_train beside cars_test
            splits = set(map(split_in, parts))
            if "train" in splits and len(splits) > 1 and 2 * len(own | parts) >= len(names):
                own |= parts
            if parent in found and len(names) == 1 and parent not in self.images:
                own |= names & {parent[-1]}  # an archive's own folder, inside another of its name
            are_flat = not any((*parent, name) in self.children for name in own)
            if own == names or not (are_flat and {name.lower() for name in own} <= _ALSO_THINGS):
                found |= {(*parent, name) for name in own}
        return found

    def is_in_container(self, folder: Parts) -> bool:
        return any(folder[:level] in self.containers for level in range(1, len(folder) + 1))

    def is_in_class(self, folder: Parts) -> bool:
        """Whether it is, or lies in, a folder of images that has others like it beside it."""
        for level, name in enumerate(folder):
            parent = folder[:level]
            plain = {
                n for n in self.children.get(parent, ()) if (*parent, n) not in self.containers
            }
            if name in plain and len(plain) > 1:
                return True
        return False

    def is_beside_photographs(self, folder: Parts) -> bool:
        """Whether it holds masks or the like for the images in its parent, or in a sibling."""
        parent, name = folder[:-1], folder[-1]
        if not holds_no_photographs(name):
            return False
        others = (other for other in self.children[parent] if not holds_no_photographs(other))
        return parent in self.images or any((*parent, o) in self.containers for o in others)

    def split_of(self, images: Iterable[LabelledImage]) -> Splits:
        """Give the split of `train/` and its siblings, if every class lies in just one of them."""
        placed = set()
        for folder, label in {(self.folder_of(image.path), image.label) for image in images}:
            above = filter(None, map(split_in, filter(is_container, folder)))
            placed.add((next(above, None), label))
        are_apart = len(placed) == len({label for _, label in placed})
        return as_split(placed) if are_apart and all(split for split, _ in placed) else {}

    def class_folders(self, depth: int) -> dict[Parts, Parts]:
        """Map each folder of images to its class's folder: at that depth, or with -1 itself."""
        found = {}
        for folder in self.images:
            length = depth if depth > 0 else len(folder)
            levels = (folder[:n] for n in range(1, len(folder) + 1) if n != length)
            if 0 < length <= len(folder) and not any(map(self.is_beside_photographs, levels)):
                found[folder] = folder[:length]
        return found


def named_depth(tree: Tree, depth: int) -> Reading:
    """Read the folders at the depth that the user gave, whatever they are called."""
    if depth < 1 and depth != -1:
        raise InputError("--depth is 1 or more, or -1 for the folder that holds each image.")
    if not tree.class_folders(depth):
        raise InputError(f"{tree.root} has no images in folders at --depth {depth}.")
    return _reading(tree, depth, without=set())


def folder_readings(tree: Tree, fewest_classes: int) -> list[Reading]:
    """List the readings of the folders at each depth, and of each image's own folder."""
    found: list[Reading] = []
    is_divided = False
    for depth in [*range(1, max(map(len, tree.images), default=0) + 1), -1]:
        holders = tree.class_folders(depth)
        if found and holders and all(is_visit(top[-1]) for top in holders.values()):
            continue  # These are groups. Any folders below them may still be the classes.
        named = tree.containers.intersection(holders.values())
        # A folder called `test` or `masks` among class folders may or may not be a class.
        parents = {folder[:-1] for folder in holders.values() if folder not in named}
        unsure = {folder for folder in named if folder[:-1] in parents}
        is_doubtful = bool(unsure)
        if depth == -1:
            # A few images in a class's subfolder do not make that subfolder a class.
            if found and not is_divided:
                break
            levels = {len(_plain_path(tree, each)) for each in holders if each not in named}
            is_doubtful |= len(levels) > 1
        plain = _reading(tree, depth, named, is_doubtful)
        if len(plain.classes) >= fewest_classes:
            is_divided |= _has_divided_class(tree, holders)
            found.append(plain)
            if unsure and depth > 0:
                found.append(_reading(tree, depth, named - unsure, is_doubtful=True))
    return found


def _has_divided_class(tree: Tree, holders: dict[Parts, Parts]) -> bool:
    """Whether some class folder keeps most of its images in two or more folders of its own."""
    inner: dict[Parts, list[int]] = defaultdict(list)
    for folder, top in holders.items():
        if folder != top and folder not in tree.containers:
            inner[top].append(len(tree.images[folder]))
    return any(len(n) > 1 and sum(n) > len(tree.images.get(top, ())) for top, n in inner.items())


def _plain_path(tree: Tree, folder: Parts) -> Parts:
    """Give a class folder's path without the containers above it."""
    above = (name for n, name in enumerate(folder[:-1], 1) if folder[:n] not in tree.containers)
    return (*above, folder[-1])


def _reading(tree: Tree, depth: int, without: set[Parts], is_doubtful: bool = False) -> Reading:
    holders = {f: top for f, top in tree.class_folders(depth).items() if top not in without}
    paths = {top: _plain_path(tree, top) if depth > 0 else top[-1:] for top in holders.values()}
    names = _shortest_names(set(paths.values()))
    labels = {i: names[paths[top]] for folder, top in holders.items() for i in tree.images[folder]}

    def split_of(folder: Parts) -> Split | None:
        above = (folder[:n] for n in range(len(folder) - 1, 0, -1))
        return next(filter(None, (split_in(f[-1]) for f in above if f in tree.containers)), None)

    def dataset() -> Dataset:
        splits = as_split((split_of(top), names[path]) for top, path in paths.items())
        layout = "class folders under train, val and test" if splits else "class folders"
        images = [LabelledImage(path, label) for path, label in labels.items()]
        return Dataset(tree.root, layout, images, folders=splits)

    what = f"The folders at depth {depth}" if depth > 0 else "Each image's own folder, by its name"
    options: list[str | Path] = ["--depth", str(depth)]
    if without:
        what += f", without {listing(sorted({folder[-1] for folder in without}), 3)}"
        options += [w for f in sorted(without) for w in ("--exclude", tree.root.joinpath(*f))]
    return Reading(what, labels, options, dataset, is_doubtful=is_doubtful)


def _shortest_names(paths: Iterable[Parts]) -> dict[Parts, str]:
    """Name classes as `character01`, or as `Greek/character01` if two folders have one name."""
    paths, length = set(paths), 1
    while len({path[-length:] for path in paths}) < len(paths):
        length += 1
    return {path: class_name("/".join(path[-length:])) for path in paths}

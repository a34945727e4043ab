"""Classes by their folders: at the top, inside containers such as `train/`, or at a given depth."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ....models.errors import InputError, listing
from ..names import Split, Splits, class_name, is_placeholder, split_in
from .base import Dataset, LabelledImage
from .containers import containers, could_be_a_class, is_beside_images, is_container
from .folders import CLASS_FOLDERS, all_files, image_files, is_picture, subfolders, visible
from .options import LabelOptions, Offer

_MOST_CONTAINERS = 4  # More flat folders with such names, as `img1` to `img9`, are classes.
_FEW_CLASSES = 5


class _ClassFolder(NamedTuple):
    path: Path
    split: Split | None
    files: list[Path]


def read_folders(root: Path, top: Path, options: LabelOptions) -> Dataset | None:
    """`top` is `root`, or the folder that it wraps. None if that has no class folder."""
    passed_over: list[Path] = []
    if not (found := list(_class_folders(top, None, passed_over))):
        return None
    labelled = [(f, class_name(each.path.name), each.split) for each in found for f in each.files]
    source = _dataset(root, labelled)
    depth = Counter(len(each.path.relative_to(root).parts) for each in found).most_common(1)[0][0]
    skipped = [path for path in passed_over if path.is_dir() and any(image_files(path))]
    if others := [path.name for path in passed_over if path not in skipped]:
        source.notes.append(f"Not class folders with images, so left out: {listing(others)}.")
    if skipped:
        names = listing(str(path.relative_to(root)) for path in skipped)
        note = f"Left out, since they do not seem to be classes or to hold any: {names}."
        if any(len(path.relative_to(root).parts) == depth for path in skipped):
            note += f" If they are classes:{options.offers(root, [depth_offer(root, depth)])}"
        source.notes.append(note)
    source.notes.extend(_deeper_levels(root, found, depth, options))
    return source


def _class_folders(
    folder: Path, split: Split | None, passed_over: list[Path]
) -> Iterator[_ClassFolder]:
    seen = {folder.resolve()}
    held = {sub: list(filter(is_picture, all_files(sub, set(seen)))) for sub in subfolders(folder)}
    holders = {sub: files for sub, files in held.items() if files}
    named = containers(sub.name for sub in holders)
    # A split's lone folder may be the archive's own, or Keras's stand-in for a class.
    if split and len(holders) == 1:
        named |= {
            sub.name for sub in holders if sub.name == folder.name or is_placeholder(sub.name)
        }
    deep = [
        sub
        for sub, files in holders.items()
        if sub.name in named and not is_beside_images(sub.name)
        if any(file.parent != sub for file in files)
    ]
    rest = sum(len(files) for sub, files in holders.items() if sub.name not in named)
    splits = {split_in(sub.name) for sub in deep} - {None}
    if deep and (len(splits) > 1 or sum(len(holders[sub]) for sub in deep) > rest):
        taken = deep
        for sub in deep:
            yield from _class_folders(sub, split_in(sub.name) or split, passed_over)
    else:
        named = {name for name in named if not (rest and could_be_a_class(name))}
        # With no other split beside it, `train` is the vehicle.
        is_vehicle = rest and [name.lower() for name in named] == ["train"]
        is_numbered = len(named) > _MOST_CONTAINERS and not any(map(split_in, named))
        taken = [sub for sub in holders if sub.name not in named or is_vehicle or is_numbered]
        yield from (_ClassFolder(sub, split, holders[sub]) for sub in taken)
    if not taken and not holders:
        passed_over.append(folder)
        return
    loose = (entry for entry in visible(folder) if is_picture(entry) and entry not in held)
    passed_over += [*sorted(held.keys() - set(taken)), *loose]


def _dataset(root: Path, labelled: list[tuple[Path, str, Split | None]]) -> Dataset:
    classes: dict[Split, set[str]] = defaultdict(set)
    for _, label, split in labelled:
        if split:
            classes[split].add(label)
    images = [LabelledImage(file, label) for file, label, _ in labelled]
    if not (folders := as_split(classes)):
        return Dataset(root, CLASS_FOLDERS, images)
    return Dataset(root, f"{CLASS_FOLDERS} under train, val and test", images, folders=folders)


def as_split(classes: dict[Split, set[str]]) -> Splits:
    """Empty unless there is a training part and another."""
    is_divided = "train" in classes and len(classes) > 1
    return {split: sorted(labels) for split, labels in classes.items() if is_divided}


def read_at_depth(root: Path, depth: int) -> Dataset:
    """The folders so many levels below `root`; or, with -1, each image's own, by its name alone."""
    if depth < 1 and depth != -1:
        raise InputError("--depth is 1 or more, or -1 for the folder that holds each image.")
    found: list[tuple[Path, tuple[str, ...], Split | None]] = []
    named: dict[Path, set[str]] = {}
    for file in image_files(root):
        parts = file.relative_to(root).parts[:-1]
        if (length := depth if depth > 0 else len(parts)) not in range(1, len(parts) + 1):
            continue
        above: list[str] = []
        held_in: list[str] = []
        for level, part in enumerate(parts[: length - 1]):
            if (parent := root.joinpath(*parts[:level])) not in named:
                named[parent] = containers(each.name for each in subfolders(parent))
            (held_in if part in named[parent] else above).append(part)
        if not any(map(is_beside_images, held_in)):
            split = next(filter(None, map(split_in, reversed(held_in))), None)
            found.append((file, (*(above if depth > 0 else ()), parts[length - 1]), split))
    if not found:
        raise InputError(f"{root} has no images in folders at --depth {depth}.")
    names = _shortest_names({path for _, path, _ in found})
    return _dataset(root, [(file, names[path], split) for file, path, split in found])


def _shortest_names(paths: set[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """`Greek/character01`, or `character01` if no other folder has that name."""
    length = 1
    while len({path[-length:] for path in paths}) < len(paths):
        length += 1
    return {path: class_name("/".join(path[-length:])) for path in paths}


def depth_offer(root: Path, depth: int) -> Offer:
    what = f"The folders at depth {depth}" if depth > 0 else "Each image's own folder, by its name"
    return Offer(what, read_at_depth(root, depth).classes, ["--depth", str(depth)])


def _deeper_levels(
    root: Path, found: list[_ClassFolder], depth: int, options: LabelOptions
) -> Iterator[str]:
    """A note, if the class folders hold folders that could be the classes."""
    below: Counter[int] = Counter()  # images, by the level of each folder that they are in
    for each in found:
        for folder, count in Counter(file.parent for file in each.files).items():
            for level, part in enumerate(folder.relative_to(each.path).parts, depth + 1):
                below[level] += count * (not is_container(part))
        inner = {
            file.relative_to(each.path).parts[0] for file in each.files if file.parent != each.path
        }
        if len(found) < _FEW_CLASSES <= len(inner):
            yield (
                f"{each.path} is read as one class. If its {len(inner)} folders are the classes, "
                "give it alone."
            )
    total, count = sum(len(each.files) for each in found), len({each.path.name for each in found})
    levels = [level for level in sorted(below) if below[level] > total / 4]
    offers = {len(o.classes): o for o in (depth_offer(root, n) for n in [-1, *levels] if levels)}
    if deeper := [o for n, o in sorted(offers.items(), reverse=True) if n not in (1, count)]:
        yield (
            f"The {count:,} folders at depth {depth} are read as the classes, but they hold "
            f"folders too. If those are the classes:{options.offers(root, deeper)}"
        )

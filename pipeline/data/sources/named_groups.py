"""The groups that a source names: by a label file's column, by its halves, or by its folders."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ....models.errors import InputError, suggest
from ..names import class_name, folded, is_placeholder, split_in
from .base import Dataset, LabelOptions
from .columns import Entry, LabelSet
from .folders import Parts, Tree, is_container, is_visit
from .tables import is_headed_as_group, is_named

_HALVES = "the data set's own halves"
_INSIDE = "the folders inside each class's folder"
# The first level of those, all their levels, and folders such as `north` in north/gull/1.jpg.
_FOLDERS = (_INSIDE, _INSIDE, "the folders that hold the classes' folders", _HALVES)
_FEWEST_DIVIDED = 0.1  # of the classes; fewer are slips in a column that names a coarser class


class _Grouping(NamedTuple):
    what: str  # for the user
    names: Mapping[Path, str]
    is_sure: bool = False  # whether it names visits even where it divides no class

    def count(self, paths: Sequence[Path]) -> int:
        return len({self.names.get(path) for path in paths} - {None})

    def cuts(self, other: "_Grouping", paths: Sequence[Path]) -> bool:
        """Whether it would part images that the other holds together."""
        pairs = {(self.names.get(p), other.names[p]) for p in paths if p in other.names}
        return len(pairs) > other.count(paths)


def with_named_groups(
    source: Dataset, tree: Tree, sets: Sequence[LabelSet], options: LabelOptions
) -> Dataset:
    """Give each image its group: by the named column, or by whatever divides its class."""
    classes = defaultdict(list)
    for image in source.images:
        classes[image.label].append(image.path)
    if options.group_column is not None:
        found = [_named_column(sets, options.group_column)]
    else:
        found = [
            each
            for each in (*_in_files(sets), *_in_folders(tree, source))
            if (options.is_partial and each.is_sure and each.names)
            or sum(each.count(p) > 1 for p in classes.values()) >= _FEWEST_DIVIDED * len(classes)
        ]
    if not found:
        return source
    chosen = {label: _coarsest(found, paths) for label, paths in classes.items()}
    images = [replace(i, group=chosen[i.label].names.get(i.path)) for i in source.images]
    return replace(source, images=images, group_sources=sorted({g.what for g in chosen.values()}))


def _coarsest(groupings: Sequence[_Grouping], paths: Sequence[Path]) -> _Grouping:
    """Choose the hardest test of a class: sites before the bursts that were taken at them.

    One that cuts through finer groups is passed over, as halves drawn at random do through bursts.
    """
    dividing = [each for each in groupings if each.count(paths) > 1]
    if not dividing:
        return max(groupings, key=lambda each: each.count(paths))
    whole = [
        each
        for each in dividing
        if not any(
            other.what != _HALVES
            and other.count(paths) >= each.count(paths)
            and each.cuts(other, paths)
            for other in dividing
        )
    ]
    return min(whole or dividing, key=lambda each: each.count(paths))


def _entries(labels: LabelSet) -> list[Entry]:
    """List a file's rows. One whose rows cannot be read was not taken for labels either."""
    with suppress(InputError):
        return labels.entries
    return []


def _column(entries: Sequence[Entry], heading: str) -> _Grouping:
    cells = ((entry.file, entry.cells.get(heading, "")) for entry in entries)
    names = {
        file: unicodedata.normalize("NFKC", f"{heading} {cell}").casefold().removesuffix(".0")
        for file, cell in cells
        if file and not is_placeholder(cell)
    }
    return _Grouping(f"the column {heading!r}", names, "group" not in heading.lower())


def _named_column(sets: Sequence[LabelSet], wanted: str) -> _Grouping:
    headings = {heading for labels in sets if _entries(labels) for heading in labels.columns}
    for heading in sorted(headings):
        if is_named(heading, wanted):
            return _column([entry for labels in sets for entry in _entries(labels)], heading)
    remedy = suggest(wanted, headings) if headings else "Add a CSV of filename and that column."
    raise InputError(f"No file that names the images has a column {wanted!r}. {remedy}")


def _in_files(sets: Sequence[LabelSet]) -> Iterator[_Grouping]:
    for labels in sets:
        if entries := _entries(labels):
            yield from (_column(entries, k) for k in labels.columns if is_headed_as_group(k))
            yield _Grouping(_HALVES, {e.file: e.split for e in entries if e.file and e.split})


def _in_folders(tree: Tree, source: Dataset) -> Iterator[_Grouping]:
    @cache
    def names(folder: Parts, label: str) -> tuple[str, ...]:
        """Name a folder's images by each of `_FOLDERS`, or with "" where that gives no name."""
        containers = (name for n, name in enumerate(folder, 1) if folder[:n] in tree.containers)
        half = next(filter(None, map(split_in, containers)), "")
        own = folded(label.rpartition("/")[2])
        plain = [
            name
            for name in map(class_name, folder)
            if folded(name) == own or not is_container(name)
        ]
        if (top := next((n for n, name in enumerate(plain) if folded(name) == own), None)) is None:
            return "", "", "", half
        outer, inner = plain[:top], plain[top + 1 :]
        return "".join(inner[:1]), "/".join(inner), "/".join(outer), half

    named = {i.path: names(tree.folder_of(i.path), i.label) for i in source.images}
    for place, what in enumerate(_FOLDERS):
        own = {path: each[place] for path, each in named.items() if each[place]}
        yield _Grouping(what, own, all(map(is_visit, own.values())))

"""The groups that a source names: by a label file's column, by its halves, or by its folders."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ....models.errors import InputError, suggest
from ..csv_tables import plain_heading
from ..names import class_name, is_placeholder, split_in
from .base import Dataset
from .columns import Entry, LabelSet, is_headed_as_group
from .folders import Parts, Tree, is_container

_HALVES = "the data set's own halves"
_FEWEST_DIVIDED = 0.1  # of the classes; fewer are slips in a column that names a coarser class


class _Grouping(NamedTuple):
    what: str  # for the user
    names: Mapping[Path, str]

    def count(self, paths: Sequence[Path]) -> int:
        return len({self.names.get(path) for path in paths} - {None})

    def cuts(self, other: "_Grouping", paths: Sequence[Path]) -> bool:
        """Whether it would part images that the other holds together."""
        pairs = {(self.names.get(p), other.names[p]) for p in paths if p in other.names}
        return len(pairs) > other.count(paths)


def with_named_groups(
    source: Dataset, tree: Tree, sets: Sequence[LabelSet], column: str | None
) -> Dataset:
    """Give each image its group: by `column`, or else by whatever divides its class's images."""
    classes = defaultdict(list)
    for image in source.images:
        classes[image.label].append(image.path)
    if column is not None:
        found = [_named_column(sets, column)]
    else:
        found = [
            each
            for each in (*_in_files(sets), *_in_folders(tree, source))
            if sum(each.count(p) > 1 for p in classes.values()) >= _FEWEST_DIVIDED * len(classes)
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
    if not dividing:
        return max(groupings, key=lambda each: each.count(paths))
    return min(whole or dividing, key=lambda each: each.count(paths))


def _entries(labels: LabelSet) -> list[Entry]:
    """List a file's rows. One whose rows cannot be read was not taken for labels either."""
    with suppress(InputError):
        return labels.entries
    return []


def _column(entries: Sequence[Entry], heading: str) -> _Grouping:
    cells = ((entry.file, entry.cells.get(heading, "")) for entry in entries)
    names = {file: f"{heading} {cell}" for file, cell in cells if file and not is_placeholder(cell)}
    return _Grouping(f"the column {heading!r}", names)


def _named_column(sets: Sequence[LabelSet], wanted: str) -> _Grouping:
    names = (plain_heading(wanted), f"column{wanted.strip()}")
    headings = {heading for labels in sets if _entries(labels) for heading in labels.columns}
    for heading in sorted(headings):
        if plain_heading(heading) in names:
            return _column([entry for labels in sets for entry in _entries(labels)], heading)
    remedy = suggest(wanted, headings) if headings else "Add a CSV of filename and that column."
    raise InputError(f"No file that names the images has a column {wanted!r}. {remedy}")


def _in_files(sets: Sequence[LabelSet]) -> Iterator[_Grouping]:
    for labels in sets:
        if entries := _entries(labels):
            yield from (_column(entries, k) for k in labels.columns if is_headed_as_group(k))
            yield _Grouping(_HALVES, {e.file: e.split for e in entries if e.file and e.split})


def _in_folders(tree: Tree, source: Dataset) -> Iterator[_Grouping]:
    """Yield the halves, and the folders inside a class's folder: the first level, and the last."""
    folders = {image.path: tree.folder_of(image.path) for image in source.images}
    held: dict[Parts, set[str]] = defaultdict(set)  # the classes at any depth under each folder
    for folder, label in {(folders[image.path], image.label) for image in source.images}:
        for level in range(1, len(folder) + 1):
            held[folder[:level]].add(label)
    halves, first, last = {}, {}, {}
    for folder in set(folders.values()):
        levels = range(1, len(folder) + 1)
        top = next((level for level in levels if len(held[folder[:level]]) == 1), len(folder))
        outer = (folder[n - 1] for n in levels if folder[:n] in tree.containers and n != top)
        halves[folder] = next(filter(None, map(split_in, outer)), "")
        inner = [class_name(name) for name in folder[top:] if not is_container(name)]
        first[folder], last[folder] = "".join(inner[:1]), "/".join(inner)
    inside = "the folders inside each class's folder"
    for what, names in ((inside, first), (inside, last), (_HALVES, halves)):
        yield _Grouping(what, {path: names[each] for path, each in folders.items() if names[each]})

"""Label files that together label a data set, as `train.csv` and `test.csv` do."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ....models.errors import InputError, listing
from ..csv_tables import plain_heading, require_closed
from ..names import SPELLINGS, Split, Splits, folded, spaced, split_in, words
from .base import Dataset, LabelledImage
from .columns import (
    Unclear,
    could_be_classes,
    is_headed_as_label,
    label_columns,
    rank,
    row_splits,
)
from .containers import is_container
from .folder_layout import as_split
from .index import ImageIndex
from .options import Offer
from .tables.base import Table

_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(['trainval', *SPELLINGS])})(?![a-z])")


class Row(NamedTuple):
    table: Table
    number: int
    split: Split | None
    file: Path | None  # None if its cell is empty


def file_split(path: Path, root: Path) -> Split | None:
    """By its name, or else by the nearest folder's."""
    folders = path.parent.relative_to(root).parts if path.is_relative_to(root) else ()
    return next(filter(None, map(split_in, [path.stem, *reversed(folders)])), None)


class LabelSet:
    def __init__(self, tables: Sequence[Table], index: ImageIndex) -> None:
        self.tables, self.index = tables, index
        self.names = listing((_relative(table.path, index.root) for table in tables), 4)

    @cached_property
    def rows(self) -> list[Row]:
        return [row for table in self.tables for row in self._rows(table)]

    def _rows(self, table: Table) -> Iterator[Row]:
        own = file_split(table.path, self.index.root)
        if own is None and "trainval" in words(table.path.stem):
            parts = (file_split(each.path, self.index.root) for each in self.tables)
            own = None if "train" in parts else "train"
        splits = None if own and len(self.tables) > 1 else row_splits(table)
        others = [cells for key, cells in table.columns.items() if key != table.image_column]
        for number, written in enumerate(table.columns[str(table.image_column)]):
            where, split = table.where(number), splits[number] if splits else own
            require_closed(where, written)
            hints = [cells[number] for cells in others]
            file = written and self.index.find(written, table.path.parent, split, hints, where)
            yield Row(table, number, split, file or None)

    @cached_property
    def files(self) -> set[Path]:
        return {row.file for row in self.rows if row.file}

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        """Those that all of its files have. If no label is among them, each file's likeliest."""
        each = list(map(label_columns, self.tables))
        plain = [{plain_heading(key): cells for key, cells in own.items()} for own in each]
        shared = {
            heading: [cell for own in plain for cell in own[plain_heading(heading)]]
            for heading in each[0]
            if all(plain_heading(heading) in own for own in plain)
        }
        likeliest = [min(own, key=lambda key: rank(key, own[key]), default="") for own in each]
        if (
            not any(map(is_headed_as_label, shared))
            and all(
                is_headed_as_label(key) or len(own) == 1
                for key, own in zip(likeliest, each, strict=True)
            )
            and plain_heading(likeliest[0]) not in map(plain_heading, shared)
        ):
            shared["label"] = [
                c for key, own in zip(likeliest, each, strict=True) for c in own[key]
            ]
        return shared

    def labellings(self) -> list["Labelling"]:
        """The likeliest first."""
        found = [key for key, cells in self.columns.items() if could_be_classes(key, cells)]
        found.sort(key=lambda key: rank(key, self.columns[key]))
        return [Labelling(self, heading) for heading in found]


def group_tables(tables: Sequence[Table], index: ImageIndex) -> list[LabelSet]:
    """Files whose paths differ only in their split, and in a shard's number, go together."""
    groups = defaultdict(list)
    for table in tables:
        name = re.sub(r"-\d+-of-\d+[-\w]*|\d+(?=\.parquet$)", "", _relative(table.path, index.root))
        groups[_SPLIT_WORD.sub("*", spaced(name))].append(table)
    # So do `part0.csv` and `part1.csv`, unless they name the same images, as folds do.
    numbered, sets = defaultdict(list), []
    for name, group in groups.items():
        numbered[re.sub(r"\d+", "", name)].append(group)
    for alike in numbered.values():
        names = [{n for t in g for n in t.columns.get(str(t.image_column), ())} for g in alike]
        are_apart = all(names) and len(set().union(*names)) == sum(map(len, names))
        sets += [[table for group in alike for table in group]] if are_apart else alike
    # So do files that are named in unlike ways, if each has a split of its own.
    parts = [group for group in sets if all(file_split(t.path, index.root) for t in group)]
    splits = [split for group in parts for split in {file_split(t.path, index.root) for t in group}]
    if len(parts) > 1 and len(set(splits)) == len(splits):
        joined = [table for group in parts for table in group]
        sets = [joined, *(group for group in sets if not any(group is each for each in parts))]
    return [LabelSet(group, index) for group in sets]


def _relative(path: Path, root: Path) -> str:
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


@dataclass(frozen=True)
class Labelling:
    """One column of a set, as the classes."""

    source: LabelSet
    heading: str

    @property
    def labels(self) -> list[str]:
        return self.source.columns[self.heading]

    @cached_property
    def by_file(self) -> dict[Path, str]:
        pairs = zip(self.source.rows, self.labels, strict=True)
        return {row.file: label for row, label in pairs if row.file and label}

    def offer(self) -> Offer:
        files = [word for table in self.source.tables for word in ("--labels", table.path)]
        column = ["--label-column", self.heading] if len(self.source.columns) > 1 else []
        what = f"{self.heading!r} in {self.source.names}" if column else self.source.names
        return Offer(what, sorted(set(self.labels) - {""}), [*files, *column])

    def dataset(self) -> Dataset:
        images: dict[LabelledImage, None] = {}
        classes: dict[Split, set[str]] = defaultdict(set)
        spellings: dict[str, str] = {}
        for (table, number, split, file), label in zip(self.source.rows, self.labels, strict=True):
            where = table.where(number)
            require_closed(where, label if table.lines else "")
            if isinstance(label, Unclear):
                raise InputError(f"{where} {label}. Mark one class, or delete the row.")
            # A cell that was typed may have been forgotten. A program's null is meant.
            if not label and not (file and table.lines):
                continue
            if not label or not file:
                missing = "filename" if label else "label"
                raise InputError(f"{where} has no {missing}. Fill it in, or delete the row.")
            if (
                first := spellings.setdefault(re.sub(r"^(\d+)\.0$", r"\1", folded(label)), label)
            ) != label:
                raise InputError(
                    f"{where}: the labels {first!r} and {label!r} differ only in case, "
                    "spaces or a `.0`. Spell them alike if they are one class, or else rename one."
                )
            images[LabelledImage(file, label, table.boxes[number] if table.boxes else None)] = None
            if split:
                classes[split].add(label)
        root, names = self.source.index.root, self.source.names
        if not images:
            raise InputError(
                f"{root / names} lists no images. Add a row of filename,label for each."
            )
        is_plain = plain_heading(self.heading) == "label" or len(self.source.columns) == 1
        layout = f"labels in {names}" + ("" if is_plain else f", column {self.heading!r}")
        folders = as_split(classes) or _split_by_folders(images, root)
        notes = list(_local_ids(classes, names))
        return Dataset(
            root, layout, list(images), folders=folders, parts="label files", notes=notes
        )


def _split_by_folders(images: Iterable[LabelledImage], root: Path) -> Splits:
    """If the images lie in `train/` and its siblings, and no class is in two of those."""
    classes: dict[Split, set[str]] = defaultdict(set)
    for folder, label in {(image.path.parent, image.label) for image in images}:
        above = filter(is_container, folder.relative_to(root).parts)
        if (split := next(filter(None, map(split_in, above)), None)) is None:
            return {}
        classes[split].add(label)
    are_apart = len(set().union(*classes.values())) == sum(map(len, classes.values()))
    return as_split(classes) if are_apart else {}


def _local_ids(classes: dict[Split, set[str]], names: str) -> Iterator[str]:
    counts = set(map(len, classes.values()))
    runs = (own == set(map(str, range(len(own)))) for own in classes.values())
    if len(counts) > 1 and all(runs):
        yield (
            f"{names} each count their classes from 0, to unlike ends. One number is read as one "
            "class in all. If each file has classes of its own, give them distinct labels."
        )

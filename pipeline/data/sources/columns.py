"""Taking the classes from the columns of label files."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from ....models.errors import InputError, listing
from ....models.images import Box
from ..csv_tables import plain_heading
from ..names import (
    SPELLINGS,
    Split,
    folded,
    is_placeholder,
    spaced,
    split_in,
    split_named,
    words,
)
from .base import Dataset, LabelledImage, Reading, as_split
from .folders import is_container
from .index import ImageIndex
from .tables import LABEL_HEADINGS, SHEETS, Table, has_usual_headings, is_headed_as_group, is_named

_ONE_HOT = "one-hot"
# A column with just one of these for its heading surely gives classes.
_SURE_WORDS = {
    *("label", "labels", "class", "classes", "category", "target", "taxon", "species", "breed"),
    *("scientific", "cultivar", "variety", "identity", "individual", "diagnosis", "dx", "sku"),
}
_LIKELY_WORDS = _SURE_WORDS | {
    *("taxa", "kingdom", "phylum", "order", "family", "genus", "subspecies", "disease", "variant"),
    *("make", "model", "manufacturer", "type", "kind"),
}
_OTHER_WORDS = {
    *("split", "mime", "fold", "url", "link", "licence", "license", "source", "md"),
    *("date", "time", "year", "month", "latitude", "longitude", "lat", "lon", "location", "site"),
    *("size", "width", "height", "box", "bbox", "x", "y", "xmin", "xmax", "ymin", "ymax", "count"),
    *("note", "notes", "comment", "comments", "confidence", "annotator", "photographer", "author"),
    *("camera", "sequence", "seq", "burst", "visit", "session", "batch"),
}
_TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0, "": 0}
_MOSTLY = 0.8
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(['trainval', *SPELLINGS])})(?![a-z])")
_BOX_HEADINGS = ["xmin ymin xmax ymax", "x1 y1 x2 y2", "left top right bottom", "x y w h"]
_BOX_HEADINGS += ["x y width height", "left top width height"]


class Entry(NamedTuple):
    """One row of a label file."""

    table: Table
    row: int
    split: Split | None
    file: Path | None  # None if its cell is empty
    is_named: bool  # whether any image has that name
    cells: dict[str, str]  # the others, by the set's headings


class _Unclear(str):
    """In place of a label: why a row of one-hot columns gives none."""


class LabelSet:
    """Label files that are read together, as `train.csv` and `test.csv` are."""

    def __init__(self, tables: Sequence[Table], index: ImageIndex) -> None:
        self.tables, self.index, self.root = tables, index, index.tree.root
        self.files = tuple(dict.fromkeys(table.path for table in tables))
        self.names = listing((_relative(path, self.root) for path in self.files), 4)

    @cached_property
    def entries(self) -> list[Entry]:
        first = max(
            map(_own_columns, self.tables), key=lambda own: any(map(_is_headed_as_label, own))
        )
        return [entry for table in self.tables for entry in self._entries(table, first)]

    def _entries(self, table: Table, headings: Collection[str]) -> Iterator[Entry]:
        """Yield a table's rows, under `headings` where it spells the same columns otherwise."""
        own = _own_columns(table)
        spelled = {plain_heading(heading): heading for heading in headings}
        columns = {spelled.get(plain_heading(key), key): cells for key, cells in own.items()}
        lacking = [key for key in headings if key not in columns and not _is_other(key)]
        extra = [key for key in columns if key not in headings and not _is_other(key)]
        if len(lacking) == len(extra) == 1:  # as where one file says `class` and another `label`
            columns[lacking[0]] = columns.pop(extra[0])
        if len(self.tables) > 1:  # a competition's test file has no labels, or -1 throughout
            columns = {
                k: cells for k, cells in columns.items() if not all(map(is_placeholder, cells))
            }
        whole = file_split(table, self.root)
        if whole is None and "trainval" in words(table.path.stem):
            whole = None if "train" in (file_split(t, self.root) for t in self.tables) else "train"
        splits = None if whole and len(self.tables) > 1 else row_splits(table)
        names = table.columns[table.image_column]
        rows = [
            (
                name,
                splits[n] if splits else whole,
                {key: cells[n] for key, cells in columns.items()},
            )
            for n, name in enumerate(names)
        ]
        for n, file in enumerate(self.index.find_all(rows, table.path, table.where)):
            if file not in self.index.tree.excluded:
                yield Entry(table, n, rows[n][1], file, self.index.names(names[n]), rows[n][2])

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        """Each heading's cells, without those that name no class."""
        found: dict[str, list[str]] = defaultdict(list)
        for heading, cell in (pair for entry in self.entries for pair in entry.cells.items()):
            found[heading] += [] if is_placeholder(cell) else [cell]
        return dict(found)

    def readings(self, folders: Sequence[Reading], group_column: str | None) -> list[Reading]:
        """List the columns that look like classes. `folders` are the folders' own readings."""
        cells = self._without_groups(group_column)
        ranked = sorted(cells, key=lambda heading: _rank(heading, cells[heading]))
        likely = [k for k in ranked if _looks_like_classes(k, cells[k], len(self.entries))]
        if ranked and plain_heading(ranked[0]) == "label" and (cells[ranked[0]] or not likely):
            likely = ranked[:1]
        found = {heading: self.reading(heading) for heading in likely}
        sure = [each for heading, each in found.items() if _is_sure(heading)]
        confirmed = [
            each
            for each in found.values()
            if any(each.agrees_with(f) or {*each.classes} <= {*f.classes} for f in folders)
        ]

        def is_attribute(heading: str, reading: Reading) -> bool:
            # Such as a box's corner, or the weather, which cuts across the classes that are known.
            if confirmed and _are_numbers(cells[heading]) and not _is_headed_as_label(heading):
                return reading not in confirmed
            return bool(sure) and not any(map(reading.is_nested_with, sure))

        def is_renumbered(reading: Reading) -> bool:
            # It gives the folders' classes, but numbers them anew in each split.
            split = {entry.file: entry.split for entry in self.entries}
            apart = replace(
                reading, labels={f: f"{split[f]} {c}" for f, c in reading.labels.items()}
            )
            return any(apart.agrees_with(f) and not reading.agrees_with(f) for f in folders)

        return [
            each for k, each in found.items() if not (is_attribute(k, each) or is_renumbered(each))
        ]

    def last_resort(self, group_column: str | None) -> list[Reading]:
        """List the columns that could give one class, or one image of each."""
        is_alone = len(self.columns) == 1
        headings = self._without_groups(group_column)
        return [self.reading(k) for k in headings if is_alone or _is_headed_as_label(k)]

    def _without_groups(self, column: str | None) -> dict[str, list[str]]:
        columns = self.columns.items()
        return {
            k: cells for k, cells in columns if not (is_headed_as_group(k) or is_named(k, column))
        }

    def reading(self, heading: str) -> Reading:
        named = ((entry.file, entry.cells.get(heading, "")) for entry in self.entries)
        labels = {f: c for f, c in named if f and f in self.index.folders and not is_placeholder(c)}
        options = [word for path in self.files for word in ("--labels", path)]
        column = ["--label-column", heading] if len(self.columns) > 1 else []
        sheets = (table for table in self.tables if table.path.suffix.lower() in SHEETS)
        return Reading(
            f"The column {heading!r} of {self.names}" if column else f"The labels in {self.names}",
            labels,
            [*options, *column],
            partial(self._dataset, heading),
            self.files,
            listed=sum(e.is_named and heading in e.cells for e in self.entries),
            is_sure=_is_sure(heading),
            is_declared=any(has_usual_headings(table.columns) for table in sheets),
        )

    def _dataset(self, heading: str) -> Dataset:
        images: dict[tuple[Path, str], LabelledImage] = {}
        placed: set[tuple[Split | None, str]] = set()
        left_out: dict[Path, str] = {}
        spellings: dict[str, str] = {}
        for table, row, split, file, _, cells in self.entries:
            if (label := cells.get(heading)) is None:
                continue
            if isinstance(label, _Unclear):
                raise InputError(f"{table.where(row)} {label}. Mark one class, or delete the row.")
            # A typed cell that is empty may have been forgotten. A program's null is meant.
            if (label and not file) or (file and not label and table.lines):
                missing = "filename" if label else "label"
                raise InputError(
                    f"{table.where(row)} has no {missing}. Fill it in, or delete the row."
                )
            if not file or is_placeholder(label):
                if file and label:
                    left_out[file] = f"its label is {label!r}, which names no class"
                continue
            first = spellings.setdefault(re.sub(r"^(\d+)\.0$", r"\1", folded(label)), label)
            if first != label:
                raise InputError(
                    f"{table.where(row)}: the labels {first!r} and {label!r} differ only in case, "
                    "spaces, underscores, hyphens or a `.0`. Spell them alike if they are one "
                    "class, or else rename one."
                )
            image = LabelledImage(file, label, *_box(cells))
            images[file, label] = max(images.get((file, label), image), image, key=_box_area)
            placed.add((split, label))
        if not images:
            raise InputError(
                f"{self.root / self.names} lists no images with a class. Add a row of "
                "filename,label for each."
            )
        self._require_one_numbering(placed)
        is_plain = plain_heading(heading) == "label" or len(self.columns) == 1
        layout = f"labels in {self.names}" + ("" if is_plain else f", column {heading!r}")
        splits = as_split(placed) or self.index.tree.split_of(images.values())
        source = Dataset(self.root, layout, [*images.values()], left_out=left_out)
        return replace(source, folders=splits, parts="label files")

    def _require_one_numbering(self, placed: set[tuple[Split | None, str]]) -> None:
        parts = as_split(placed).values()
        are_counted = all({*own} == {*map(str, range(len(own)))} for own in parts)
        if are_counted and len(set(map(len, parts))) > 1:
            raise InputError(
                f"The splits in {self.names} each number their classes from 0, and end at "
                "different numbers. If each has classes of its own, give those distinct labels. "
                "If a number means one class throughout, put all rows in one file, with no splits."
            )


def label_sets(tables: Sequence[Table], index: ImageIndex) -> list[LabelSet]:
    """Group the files that are parts of one list: a file for each split, or numbered files."""
    root = index.tree.root
    by_pattern: dict[str, list[Table]] = defaultdict(list)
    for table in tables:
        by_pattern[_SPLIT_WORD.sub("*", spaced(_relative(table.path, root)))].append(table)
    kin: dict[str, list[list[Table]]] = defaultdict(list)
    for pattern, group in by_pattern.items():
        is_divided = all(file_split(table, root) for table in group)
        kin["" if is_divided else re.sub(r"\d+", "", Path(pattern).name)].append(group)
    sets = []
    for groups in kin.values():
        # Folds, and lists of other ranks, name the same images again.
        names = [
            {(t.path.parent, n) for t in g for n in t.columns.get(t.image_column, ())}
            for g in groups
        ]
        are_apart = all(names) and len(set().union(*names)) == sum(map(len, names))
        sets += [[table for group in groups for table in group]] if are_apart else groups
    return [LabelSet(group, index) for group in sets]


def file_split(table: Table, root: Path) -> Split | None:
    """Give the split that its worksheet or file is named for, or else its nearest folder."""
    path = table.path
    folders = path.parent.relative_to(root).parts if path.is_relative_to(root) else ()
    return next(filter(None, map(split_in, [table.worksheet, path.stem, *reversed(folders)])), None)


def row_splits(table: Table) -> list[Split | None] | None:
    """Give each row's split, if a column's words are splits."""
    filled = {key: cells for key, cells in table.columns.items() if key != table.image_column}
    for heading, cells in sorted(filled.items(), key=lambda c: plain_heading(c[0]) != "split"):
        given = {cell.lower() for cell in cells} - {""}
        if given and given <= SPELLINGS.keys() and not _is_headed_as_label(heading):
            return [SPELLINGS.get(cell.lower()) for cell in cells]
        if plain_heading(heading) == "split" and "train" in given:  # so the others are mistyped
            return [split_named(cell, table.where(row)) for row, cell in enumerate(cells)]
    return None


def _relative(path: Path, root: Path) -> str:
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _is_other(heading: str) -> bool:
    return bool(_OTHER_WORDS.intersection(words(heading)))


def _is_sure(heading: str) -> bool:
    return heading == _ONE_HOT or re.sub("(id|name)$", "", plain_heading(heading)) in _SURE_WORDS


def _is_headed_as_label(heading: str) -> bool:
    is_worded = bool(_LIKELY_WORDS.intersection(words(heading))) and not _is_other(heading)
    return is_worded or _is_sure(heading)


def _are_numbers(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[-+\d.,e]+", cell) for cell in set(cells))


def _rank(heading: str, cells: Sequence[str]) -> tuple[int, ...]:
    """Order columns with the likeliest first: by heading, and then names before numbers."""
    place = (*LABEL_HEADINGS, plain_heading(heading)).index(plain_heading(heading))
    return place, _are_numbers(cells), not _is_headed_as_label(heading)


def _looks_like_classes(heading: str, cells: Sequence[str], rows: int) -> bool:
    """Whether a column's values repeat as classes do, and are not known to be something else."""
    distinct = {cell.lower() for cell in cells}
    if _is_sure(heading):
        return len(distinct) > 1
    return (
        not _is_other(heading)
        and not all(cell in SPELLINGS or is_container(cell) for cell in distinct)
        and any(_flag(cell) is None for cell in distinct)
        and len(cells) >= rows / 3
        and 1 < len(distinct) <= len(cells) / 2
    )


def _own_columns(table: Table) -> dict[str, list[str]]:
    """Give all columns but the images', with any one-hot columns as one."""
    columns = {key: cells for key, cells in table.columns.items() if key != table.image_column}
    flags = {
        heading: [_flag(cell) or 0 for cell in cells]
        for heading, cells in columns.items()
        if sum(_flag(cell) is None for cell in cells) <= (1 - _MOSTLY) * len(cells)
    }
    sums = list(map(sum, zip(*flags.values(), strict=True)))

    def singles(spared: str | None) -> int:
        apart = flags[spared] if spared else [0] * len(sums)
        return sum(total - flag == 1 for total, flag in zip(sums, apart, strict=True))

    # One of them may be about something else, such as `is_train`.
    spared = max([None, *flags], key=singles)
    hot = {heading: columns[heading] for heading in flags if heading != spared}
    if sum(any(flags[heading]) for heading in hot) < 2 or singles(spared) < _MOSTLY * len(sums):
        return columns
    labels = [_marked(dict(zip(hot, row, strict=True))) for row in zip(*hot.values(), strict=True)]
    return {_ONE_HOT: labels} | {key: cells for key, cells in columns.items() if key not in hot}


@lru_cache(1024)
def _flag(cell: str) -> int | None:
    with suppress(ValueError):
        return {0.0: 0, 1.0: 1}.get(float(cell.replace(",", ".")))
    return _TRUTH.get(cell.lower())


def _marked(row: dict[str, str]) -> str:
    if odd := [heading for heading, cell in row.items() if _flag(cell) is None]:
        return _Unclear(f"has {row[odd[0]]!r} under {odd[0]!r}, where 0 or 1 belongs")
    marked = [heading for heading, cell in row.items() if _flag(cell)]
    if len(marked) > 1:
        return _Unclear(f"marks several classes: {' and '.join(marked)}")
    return "".join(marked)


def _box(cells: dict[str, str]) -> tuple[Box | None, tuple[int, int] | None]:
    """Give a row's box in pixels and its image's declared size, or None where it has none."""
    numbers = {
        re.sub("^b?box", "", plain_heading(heading)): float(cell)
        for heading, cell in cells.items()
        if re.fullmatch(r"-?\d+(\.\d*)?", cell)
    }
    for headings in (names.split() for names in _BOX_HEADINGS):
        if numbers.keys() >= {*headings}:
            left, top, right, bottom = (numbers.pop(heading) for heading in headings)
            if headings[2] in ("w", "width"):
                right, bottom = left + right, top + bottom
            frame = int(numbers.get("width", 0)), int(numbers.get("height", 0))
            # A box within the first two pixels is in fractions of the image, which are not read.
            if left < right and top < bottom and max(right, bottom) > 2:
                return (left, top, right, bottom), frame if all(frame) else None
    return None, None


def _box_area(image: LabelledImage) -> float:
    left, top, right, bottom = image.box or (0, 0, 0, 0)
    return (right - left) * (bottom - top)

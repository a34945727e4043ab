"""A split that files beside the images give, as lists of classes or of files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

from ....models.errors import InputError
from ..csv_tables import read_sheet
from ..names import Split, Splits, folded
from ..split_files import CLASS_AND_SPLIT
from .base import Dataset
from .columns import row_splits
from .folder_layout import as_split
from .index import ImageIndex
from .label_sets import LabelSet, file_split, group_tables
from .tables import SHEETS
from .tables.base import Table

_MOSTLY = 0.8


def with_listed_split(source: Dataset, tables: Sequence[Table], index: ImageIndex) -> Dataset:
    """Lists that divide each class's images are no split of the classes, and change nothing."""
    if source.folders and len(source.folders["train"]) < len(source.classes):
        return source
    found: dict[str, Splits] = {}
    for listed in group_tables(tables, index):
        classes: dict[Split, set[str]] = defaultdict(set)
        for split, label in _listed(listed, source):
            classes[split].add(label)
        shared = sum(len(a & b) for a, b in combinations(classes.values(), 2))
        is_of_classes = classes and 2 * shared < min(map(len, classes.values()))
        if is_of_classes and (splits := as_split(classes)) and splits not in found.values():
            found[listed.names] = splits
    if not found:
        return source
    if len(found) > 1:
        doubt = f"{source.root} has several splits: in {'; in '.join(found)}."
        return replace(source, split_doubt=f"{doubt} Move the others away, or give --splits.")
    ((names, splits),) = found.items()
    layout = f"{source.layout}, divided by {names}"
    notes = [*source.notes, f"The classes are divided by {names}, unless you give --splits."]
    return replace(source, layout=layout, folders=splits, parts="lists", notes=notes)


def _listed(listed: LabelSet, source: Dataset) -> Iterator[tuple[Split, str]]:
    classes = {folded(name): name for name in source.classes}
    labels = {image.path: image.label for image in source.images}
    for table in listed.tables:
        with suppress(InputError):
            if named := _of_classes(table, classes, listed.index):
                yield from named
            elif table.image_column and (file_split(table.path, source.root) or row_splits(table)):
                rows = LabelSet([table], listed.index).rows
                yield from ((r.split, labels[r.file]) for r in rows if r.split and r.file in labels)


def _of_classes(
    table: Table, classes: dict[str, str], index: ImageIndex
) -> list[tuple[Split, str]]:
    """From a column of classes' names, or of their folders."""
    if table.path.suffix.lower() in SHEETS and not table.image_column:
        with suppress(InputError):
            rows = [row.cells for row in read_sheet(table.path, CLASS_AND_SPLIT)]
            table = Table(table.path, {key: [row[key] for row in rows] for key in CLASS_AND_SPLIT})
    own, splits = file_split(table.path, index.root), row_splits(table)
    for heading, cells in table.columns.items():
        names = [_class_named(cell, classes) for cell in cells]
        is_listed = sum(map(bool, names)) >= min(_MOSTLY * len(names), len(names) - 1)
        # Where it names images, a column of ids may happen to be the folders' names.
        if is_listed and any(names) and table.image_column in (None, heading):
            pairs = zip(splits or [own] * len(names), names, strict=True)
            return [(split, name) for split, name in pairs if split and name]
    return []


def _class_named(cell: str, classes: dict[str, str]) -> str | None:
    """It may be a path to the class's folder, or follow a number."""
    forms = (cell, cell.rstrip("/").rpartition("/")[2], cell.partition(" ")[2])
    return next(filter(None, (classes.get(folded(form)) for form in forms)), None)

"""A split that files beside the images give, as lists of classes or of files."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

from ....models.errors import InputError
from ..csv_tables import read_sheet
from ..names import Split, Splits, folded
from ..split_files import CLASS_AND_SPLIT
from .base import Dataset, as_split
from .columns import LabelSet, file_split, label_sets, row_splits
from .index import ImageIndex
from .tables import SHEETS, Table

_MOSTLY = 0.8


def with_listed_split(source: Dataset, tables: Sequence[Table], index: ImageIndex) -> Dataset:
    """Take the split that the tables list, unless they only divide each class's images."""
    if not tables or (source.folders and len(source.folders["train"]) < len(source.classes)):
        return source
    found: dict[str, Splits] = {}
    for listed in label_sets(tables, index):
        splits = as_split(_listed(listed, source))
        shared = sum(len({*a} & {*b}) for a, b in combinations(splits.values(), 2))
        if splits and 2 * shared < min(map(len, splits.values())) and splits not in found.values():
            found[listed.names] = splits
    if not found:
        return source
    if len(found) > 1:
        doubt = f"{source.root} has several splits: in {'; in '.join(found)}."
        return replace(
            source, split_doubt=f"{doubt} Leave out the others with --exclude, or give --splits."
        )
    ((names, splits),) = found.items()
    return replace(
        source, layout=f"{source.layout}, divided by {names}", folders=splits, parts="lists"
    )


def _listed(listed: LabelSet, source: Dataset) -> Iterator[tuple[Split | None, str]]:
    classes = {folded(name): name for name in source.classes}
    labels = {image.path: image.label for image in source.images}
    for table in listed.tables:
        with suppress(InputError):
            if named := _of_classes(table, classes, listed.index):
                yield from named
            elif table.image_column and (file_split(table, source.root) or row_splits(table)):
                entries = LabelSet([table], listed.index).entries
                yield from ((e.split, labels[e.file]) for e in entries if e.file in labels)


def _of_classes(
    table: Table, classes: dict[str, str], index: ImageIndex
) -> list[tuple[Split, str]]:
    """List the splits that a column of classes' names, or of their folders, gives."""
    if table.path.suffix.lower() in SHEETS and not table.image_column:
        with suppress(InputError):
            rows = [row.cells for row in read_sheet(table.path, CLASS_AND_SPLIT)]
            table = Table(table.path, {k: [row[k] for row in rows] for k in CLASS_AND_SPLIT}, "")
    own, splits = file_split(table, index.tree.root), row_splits(table)
    for heading, cells in table.columns.items():
        names = [_class_named(cell, classes) for cell in cells]
        is_listed = sum(map(bool, names)) >= min(_MOSTLY * len(names), len(names) - 1)
        # Where it names images, a column of ids may happen to be the folders' names.
        if is_listed and any(names) and table.image_column in ("", heading):
            pairs = zip(splits or [own] * len(names), names, strict=True)
            return [(split, name) for split, name in pairs if split and name]
    return []


def _class_named(cell: str, classes: dict[str, str]) -> str | None:
    """Find the class that a cell names. It may be a path to its folder, or follow a number."""
    forms = (cell, cell.rstrip("/").rpartition("/")[2], cell.partition(" ")[2])
    return next(filter(None, (classes.get(folded(form)) for form in forms)), None)

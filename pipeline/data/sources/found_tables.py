"""The tables beside the images: which are labels, and what to say of the rest."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ....models.errors import InputError, listing
from ..csv_tables import NotSuchSheet, plain_heading
from ..names import is_placeholder, words
from .base import Dataset
from .columns import is_headed_as_label
from .index import ImageIndex
from .label_sets import LabelSet, file_split, group_tables
from .tables import SHEETS, read_table
from .tables.base import Table, sample

_OUTPUTS = {"submission", "predictions", "preds"}  # of a model, which are no labels
_FIXES = {"suggested", "action"}  # the headings of what `inspect` writes


class FoundTables:
    def __init__(self, paths: Iterable[Path], index: ImageIndex, levels: Sequence[Path]) -> None:
        """`levels` are the root and the folders that it wraps, or none if the user gave `paths`."""
        self.index = index
        self.tables: list[Table] = []
        self.faults: dict[Path, InputError] = {}
        self._unlabelled: list[Table] = []  # that name images
        for path in paths:
            # Only there does a sheet with the usual headings come before the folders.
            is_on_top = path.parent in levels or path.parent.name.lower() in ("split", "splits")
            is_trusted = not levels or (is_on_top and path.suffix.lower() in SHEETS)
            try:
                table = read_table(path, index)
            except InputError as fault:
                if is_trusted and not isinstance(fault, NotSuchSheet):
                    raise
                self.faults[path] = fault
                continue
            table.is_declared &= is_trusted
            if not levels or not set(map(plain_heading, table.columns)) >= _FIXES:
                self.tables.append(table)

    def label_sets(self, has_classes: bool) -> list[LabelSet]:
        """`has_classes` says that the folders could do without them."""
        labelled = []
        for table in (table for table in self.tables if table.image_column):
            others = [cells for key, cells in table.columns.items() if key != table.image_column]
            names = sample(table.columns[str(table.image_column)])
            is_whole = table.is_declared and not file_split(table.path, self.index.root)
            if (has_classes or not table.is_declared) and not any(map(self.index.names, names)):
                self.faults[table.path] = InputError(f"{table.path} names no image that is there.")
            elif _OUTPUTS & {*words(table.path.stem)} or not (any(map(any, others)) or is_whole):
                self._unlabelled.append(table)
            else:
                labelled.append(table)
        for group in group_tables(labelled, self.index):
            hidden = [table for table in group.tables if _hides_labels(table, group.tables)]
            self._unlabelled += hidden
            labelled = [table for table in labelled if not any(table is h for h in hidden)]
        sets = []
        for each in group_tables(labelled, self.index):
            try:
                sets += [each] if each.rows or each.tables[0].is_declared else []
            except InputError as fault:
                if each.tables[0].is_declared:
                    raise
                self.faults[each.tables[0].path] = fault
        self._require_whole_splits(sets)
        return sets

    def _require_whole_splits(self, sets: Sequence[LabelSet]) -> None:
        """An unreadable `test.csv` beside a good `train.csv` would lose a split."""
        root = self.index.root
        parts = [t.path for each in sets for t in each.tables if file_split(t.path, root)]
        for path, fault in self.faults.items():
            if file_split(path, root) and any(p.suffix == path.suffix for p in parts):
                raise fault

    def raise_first_fault(self, sets: Sequence[LabelSet]) -> None:
        """For when nothing gives the classes."""
        for fault in self.faults.values():
            raise fault
        for labels in sets or [LabelSet([table], self.index) for table in self._unlabelled]:
            raise InputError(no_classes(labels))
        for table in (table for table in self.tables if table.path.suffix.lower() in SHEETS):
            raise InputError(f"{table.path} names no image that is there.")

    def notes(self, source: Dataset, sets: Sequence[LabelSet]) -> Iterator[str]:
        """On the files that may have been meant as labels, and were not used."""
        yield from (f"Not read as labels: {fault}" for fault in self.faults.values())
        idle = [each.names for each in sets if not each.labellings()]
        idle += [each.names for each in group_tables(self._unlabelled, self.index)]
        if idle := [names for names in idle if names not in source.layout]:
            yield f"These name images, but give them no classes: {listing(idle)}."


def _hides_labels(table: Table, parts: Sequence[Table]) -> bool:
    """As a competition's `test.csv` does: it lacks the others' column, or has -1 throughout."""
    if len(parts) < 2:
        return False
    own = {key: cells for key, cells in table.columns.items() if key != table.image_column}
    headed = [cells for key, cells in own.items() if is_headed_as_label(key) or len(own) == 1]
    if headed and all(is_placeholder(label) for cells in headed for label in set(cells)):
        return True
    headings = set(map(plain_heading, table.columns))
    lacks = any(headings < set(map(plain_heading, other.columns)) for other in parts)
    return lacks and not any(map(is_headed_as_label, own))


def no_classes(labels: LabelSet) -> str:
    remedy = "Add one."
    if labels.columns:
        remedy = f"If one of {listing(labels.columns)} is, name it with --label-column."
    return (
        f"No column of {labels.index.root / labels.names} seems to be the images' classes. {remedy}"
    )

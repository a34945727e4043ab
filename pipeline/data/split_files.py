"""Reading a CSV file of `class,split`."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...models.errors import InputError, listing, suggest
from .csv_tables import NotSuchSheet, SheetRow, read_grids, read_sheet
from .names import SPELLINGS, SPLITS, Split, Splits, folded, split_named, words

log = logging.getLogger(__name__)

CLASS_AND_SPLIT = {"class": ("class", "classname", "label"), "split": ("split", "set", "subset")}


def read_split_file(path: Path, classes: Sequence[str], ids: Mapping[str, str]) -> Splits:
    """Read each class's split. A row names its class, or gives the data set's id for it."""
    assigned: dict[str, Split] = {}
    known = set(classes)
    for where, cells in _rows(path):
        name = cells["class"]
        label = name if name in known else match_class(ids.get(name, name), classes, where)
        split = split_named(cells["split"], where)
        if assigned.setdefault(label, split) != split:
            raise InputError(
                f"{where}: {name!r} is in both {assigned[label]} and {split}. Keep it in one."
            )
    if not assigned:
        raise InputError(f"{path} lists no classes. Add a row of class,split for each.")
    if unlisted := [name for name in classes if name not in assigned]:
        log.warning(
            "%d classes are not in %s, so they are left out: %s.",
            len(unlisted),
            path.name,
            listing(unlisted),
        )
    return {split: sorted(c for c in assigned if assigned[c] == split) for split in SPLITS}


def _rows(path: Path) -> list[SheetRow]:
    try:
        return read_sheet(path, CLASS_AND_SPLIT)
    except NotSuchSheet:
        first = [cell for row in next(read_grids(path)).rows[:1] for cell in row.cells]
        if SPELLINGS.keys() & words(" ".join(first))[-1:]:
            raise InputError(f"{path} has no header. Add a first line of class,split.") from None
        raise


def match_class(name: str, classes: Sequence[str], where: str) -> str:
    """Find the class that a name means, however it is spelt, or raise InputError."""
    if name in classes:
        return name
    alike = [label for label in classes if _loosely(label) == _loosely(name)]
    if len(alike) != 1:
        raise InputError(f"{where}: there are no images of {name!r}. {suggest(name, classes)}")
    return alike[0]


def _loosely(name: str) -> str:
    """Simplify a name, since a spreadsheet saves 007 as 7, and a folder's name cannot hold `/`."""
    return name.lstrip("0").rjust(1, "0") if name.isdecimal() else folded(name.replace("/", "_"))

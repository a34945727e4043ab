"""Reading the CSV that `predict` wrote, after a user has reviewed and corrected it."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ...models.errors import InputError, listing
from .csv_tables import MAX_TITLE_ROWS, WORKBOOKS, Grid, Row, plain_heading, read_grids, tidy
from .names import folded, is_placeholder

log = logging.getLogger(__name__)

_KNOWN = dict.fromkeys(("true", "yes", "y", "1"), True)
_KNOWN |= dict.fromkeys(("false", "no", "n", "0", ""), False)


def reviewed_images(path: Path) -> dict[str, list[Path]] | None:
    """List such a file's images by class, or return None if it is not such a file."""
    if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt", *WORKBOOKS):
        for grid in read_grids(path):
            for header in grid.rows[:MAX_TITLE_ROWS]:
                headings = set(map(plain_heading, header.cells))
                if {"image", "label"} <= headings and {"probability", "known"} & headings:
                    return _read(path, grid, header)
    return None


def _read(path: Path, grid: Grid, header: Row) -> dict[str, list[Path]]:
    found, spellings, unsure = defaultdict(list), dict[str, str](), []
    names = [c if c.startswith("p(") else plain_heading(c) for c in map(tidy, header.cells)]
    for line, cells in grid.under(header):
        row, where = dict(zip(names, cells, strict=True)), f"{grid.where}, line {line}"
        image, label = _unguarded(row["image"]), _unguarded(row["label"])
        if not image:
            continue
        if (is_known := _KNOWN.get(row.get("known", "yes").lower())) is None:
            raise InputError(f"{where}: `known` is {row['known']!r}. Write True or False.")
        if is_placeholder(label) or not (is_known or _is_corrected(row, label)):
            unsure.append(image)
            continue
        files = _places(image, path.parent)
        if (file := next(filter(Path.is_file, files), None)) is None:
            raise InputError(
                f"{where}: {image} was not found. Run this in the folder where you ran `predict`."
            )
        found[spellings.setdefault(folded(label), label)].append(file)
    if unsure:
        message = "Left out, as unknown: %s. To use one, correct its label or set `known` to True."
        log.warning(message, listing(unsure))
    if not found:
        raise InputError(f"{path} has no row that gives an image a class.")
    return dict(found)


def _is_corrected(row: dict[str, str], label: str) -> bool:
    """Whether a label is not the class that had the row's `probability`."""
    best = [n for n, cell in row.items() if n.startswith("p(") and cell == row.get("probability")]
    return bool(best) and folded(label) not in {folded(name[2:-1]) for name in best}


def _unguarded(cell: str) -> str:
    """Take off the apostrophe that keeps a spreadsheet from running a text as a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _places(image: str, beside: Path) -> Iterable[Path]:
    return (base / name for name in (image, image.replace("\\", "/")) for base in (Path(), beside))

"""Reading the CSV that `predict` wrote, after a user has reviewed and corrected it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ...models.errors import InputError, listing
from .csv_tables import MAX_TITLE_ROWS, WORKBOOKS, Grid, Row, plain_heading, read_grids, tidy
from .names import folded, is_placeholder

log = logging.getLogger(__name__)

_KNOWN = dict.fromkeys(("true", "yes", "y", "1"), True)
_KNOWN |= dict.fromkeys(("false", "no", "n", "0", ""), False)


def is_reviewed(path: Path) -> bool:
    return any(_headers(path))


def _headers(path: Path) -> Iterator[tuple[Grid, Row]]:
    if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt", *WORKBOOKS):
        for grid in read_grids(path):
            for header in grid.rows[:MAX_TITLE_ROWS]:
                headings = set(map(plain_heading, header.cells))
                if {"image", "label"} <= headings and {"probability", "known"} & headings:
                    yield grid, header


def reviewed_images(path: Path, needs_all: bool) -> dict[str, list[Path]]:
    """List such a file's images by class, without those that were called unknown and left so.

    A test without those would be too easy, so with `needs_all` each of them must be decided.
    """
    (grid, header), found = next(_headers(path)), defaultdict(list)
    spellings, unsure = dict[str, str](), []
    names = [c if c[:2].lower() == "p(" else plain_heading(c) for c in map(tidy, header.cells)]
    for line, cells in grid.under(header):
        row, where = dict(zip(names, cells, strict=True)), f"{grid.where}, line {line}"
        image, label = _unguarded(row["image"]), _unguarded(row["label"])
        if not image:
            continue
        if (is_known := _KNOWN.get(row.get("known", "yes").lower())) is None:
            raise InputError(f"{where}: `known` is {row['known']!r}. Write True or False.")
        if is_placeholder(label) or not (is_known or _is_corrected(row, label)):
            if needs_all and not is_placeholder(label):
                raise InputError(
                    f"{where}: {image} was called unknown. Set `known` to True if its label is "
                    "right, or else give it its class or the label `unknown`."
                )
            unsure.append(image)
            continue
        files = _places(image, path.parent)
        if (file := next(filter(Path.is_file, files), None)) is None:
            raise InputError(
                f"{where}: {image} was not found. Run this in the folder where you ran `predict`."
            )
        found[spellings.setdefault(folded(label), label)].append(file)
    if unsure:
        message = "Left out, as unknown: %s. To use one, give it its class and set `known` to True."
        log.warning(message, listing(unsure))
    if not found:
        raise InputError(f"{path} has no row that gives an image a class.")
    return dict(found)


def _is_corrected(row: dict[str, str], label: str) -> bool:
    """Whether the row's probabilities show that its label is not the one that `predict` gave."""
    cells = {folded(name[2:-1]): cell for name, cell in row.items() if name.endswith(")")}
    with suppress(ValueError):  # then they do not show it
        chances = {name: float(c.replace(",", ".").rstrip("% ")) for name, c in cells.items()}
        return chances.get(folded(label), -1) < max(chances.values())
    return False


def _unguarded(cell: str) -> str:
    """Take off the apostrophe that keeps a spreadsheet from running a text as a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _places(image: str, beside: Path) -> Iterable[Path]:
    return (base / name for name in (image, image.replace("\\", "/")) for base in (Path(), beside))

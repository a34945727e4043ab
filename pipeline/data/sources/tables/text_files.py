"""CSV under any headings or none, and plain lists such as `0001.jpg Arctic Tern`."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from .....models.errors import InputError
from ...csv_tables import (
    MAX_TITLE_LINES,
    SEPARATORS,
    Header,
    NotSuchSheet,
    cell_rows,
    find_header,
    line_cells,
    plain_heading,
    read_lines,
)
from ...names import class_name, split_in
from ..folders import is_picture
from ..index import ImageIndex
from .base import (
    FILE_HEADINGS,
    ID_HEADINGS,
    LABEL_HEADINGS,
    Table,
    image_column,
    image_evidence,
    sample,
)

Rows = list[tuple[int, list[str]]]  # each with its line
Splitter = Callable[[str], list[str]]

_DECLARED = {"filename": FILE_HEADINGS, "label": LABEL_HEADINGS}
_NUMBER = re.compile(r"[-\d.]+")


def read_text(path: Path, index: ImageIndex) -> Table:
    lines = read_lines(path)
    if header := find_header(lines, _DECLARED):
        header.require_single(path, (places := header.places(_DECLARED)).values())
        table = _table(path, header.cells, list(cell_rows(path, lines, header)))
        declared = [*table.columns][places["filename"]]
        # A column headed `image` may hold a number, beside another with the file's name.
        is_named = any(map(index.names, sample(table.columns[declared])))
        table.image_column = (
            declared if is_named else image_column(table.columns, index) or declared
        )
        table.is_declared = True
        return table
    try:
        return _by_contents(path, lines, index)
    except InputError as error:
        raise NotSuchSheet(str(error)) from None


def _by_contents(path: Path, lines: list[str], index: ImageIndex) -> Table:
    """It is divided in the way that leaves a column of images' names."""
    numbered = [(n, line) for n, line in enumerate(lines, 1) if line.strip() and line[0] != "#"]
    tried = [line for _, line in sample(numbered)]
    splitters: dict[str, Splitter] = {s: partial(line_cells, separator=s) for s in SEPARATORS}
    splitters |= {"first": partial(_at_space, last=False), "last": partial(_at_space, last=True)}
    if _is_in_columns([line.split() for line in tried[1:]], index):
        splitters["every"] = str.split
    found = {
        name: _best_column(list(map(split, tried)), index) for name, split in splitters.items()
    }
    way = max(found, key=lambda name: found[name][0])
    evidence, place, width = found[way]
    if not evidence:
        names = [(n, [class_name(line).strip('",')]) for n, line in numbered]
        return _table(path, [""], names)
    opening = [(n, splitters[way](line)) for n, line in numbered[:MAX_TITLE_LINES]]
    line, headings = _header(opening, place, width, index)
    if way in SEPARATORS:
        rows = list(cell_rows(path, lines, Header(line, way, headings)))
    else:
        rows = [(n, splitters[way](text)) for n, text in numbered if n > line]
        width = max(len(cells) for _, cells in rows)
        headings = headings if len(headings) == width else [""] * width
    table = _table(path, headings, rows)
    table.image_column = image_column(table.columns, index)
    return table


def _is_in_columns(rows: list[list[str]], index: ImageIndex) -> bool:
    """Whether every space divides. In `0001 Boeing 737` and `0002 Arctic Tern`, one does not."""
    if len(set(map(len, rows))) != 1:
        return False
    columns = list(zip(*rows, strict=True))
    evidence = [image_evidence("", cells, index) for cells in columns]
    del columns[evidence.index(max(evidence))]
    kinds = "".join(
        "n" if all(map(_NUMBER.fullmatch, c)) else "s" if all(map(split_in, c)) else "w"
        for c in columns
    )
    return kinds.count("w") <= 1 and "wn" not in kinds


def _at_space(line: str, last: bool) -> list[str]:
    cells = line.rsplit(maxsplit=1) if last else line.split(maxsplit=1)
    return [class_name(cell).strip('"') for cell in [*cells, ""][:2]]


def _best_column(rows: list[list[str]], index: ImageIndex) -> tuple[tuple[int, ...], int, int]:
    """The evidence for the likeliest image column, its place, and the usual number of cells."""
    width = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))[0]
    columns = ([row[place] for row in rows if place < len(row)] for place in range(width))
    # The width decides a tie, since a whole line that ends in a path also names a file.
    evidence = [(*e, width) if (e := image_evidence("", cells, index)) else () for cells in columns]
    best = max(evidence, default=())
    return best, evidence.index(best) if best else 0, width


def _header(opening: Rows, place: int, width: int, index: ImageIndex) -> tuple[int, list[str]]:
    """The last line before the rows, and the headings, which are empty if there are none."""

    def is_row(cells: Sequence[str]) -> bool:
        name = cells[place] if place < len(cells) else ""
        return index.names(name) or is_picture(Path(name))

    first = next((n for n, (_, cells) in enumerate(opening) if is_row(cells)), len(opening))
    before = [(n, cells) for n, cells in islice(opening, first) if place < len(cells)]
    known = [row for row in before if plain_heading(row[1][place]) in FILE_HEADINGS + ID_HEADINGS]
    full = [row for row in before if sum(map(bool, row[1])) >= max(width - 1, min(width, 2))]
    if known or full:
        return (known or full)[-1]
    return (opening[first][0] - 1 if first < len(opening) else 0), [""] * width


def _table(path: Path, headings: Sequence[str], rows: Rows) -> Table:
    columns: dict[str, list[str]] = {}
    for place, heading in enumerate(headings):
        name = heading if heading and heading not in columns else f"column {place + 1}"
        columns[name] = [cells[place] if place < len(cells) else "" for _, cells in rows]
    return Table(path, columns, lines=[line for line, _ in rows])

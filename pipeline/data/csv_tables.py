"""Reading a CSV file as spreadsheets and people save it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...models.errors import InputError
from .names import class_name

# Each column that is wanted, with the headings that it may have, the surest first.
Columns = Mapping[str, Sequence[str]]

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50


class SheetRow(NamedTuple):
    where: str  # its file and line
    cells: dict[str, str]


class NotSuchSheet(InputError):
    """It is not text, or has no header with the columns that are wanted."""


def read_sheet(path: Path, required: Columns, optional: Columns | None = None) -> list[SheetRow]:
    """The rows that are not empty. The header, wherever it is, shows the separator."""
    try:
        lines = io.StringIO(path.read_text("utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise NotSuchSheet(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    for start, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        for separator in _SEPARATORS:
            header = [_heading(cell) for cell in next(_reader([line[:10_000]], separator), [])]
            places = _places(header, {**required, **(optional or {})})
            if places.keys() >= required.keys():
                return list(_rows(path, lines, start, separator, header, places))
    raise NotSuchSheet(
        f"{path} has no header that names the columns {','.join(required)}. Add or rename them."
    )


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _places(header: list[str], columns: Columns) -> dict[str, int]:
    found = {key: [name for name in names if name in header] for key, names in columns.items()}
    return {key: header.index(names[0]) for key, names in found.items() if names}


def _rows(
    path: Path,
    lines: list[str],
    start: int,
    separator: str,
    header: list[str],
    places: dict[str, int],
) -> Iterator[SheetRow]:
    if twice := [header[place] for place in places.values() if header.count(header[place]) > 1]:
        raise InputError(f"{path}, line {start}: two columns are called {twice[0]!r}. Keep one.")
    reader, line = _reader(lines[start:], separator), start + 1
    try:
        for row in reader:
            where, line = f"{path}, line {line}", start + reader.line_num + 1
            given = [class_name(cell) for cell in row] + [""] * len(header)
            cells = {key: given[place] for key, place in places.items()}
            if any(given[len(header) :]):
                raise InputError(
                    f"{where} has more cells than the header. Put quotes round a name that holds "
                    f"a {separator!r}."
                )
            if any("\n" in cell for cell in cells.values()):
                raise InputError(f"{where} has a quote that is not closed on that line.")
            # Files that were joined repeat their header.
            if any(cells.values()) and list(map(_heading, row)) != header:
                yield SheetRow(where, cells)
    except csv.Error:
        raise InputError(f"{path}, line {line} has a quote that is never closed.") from None


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)

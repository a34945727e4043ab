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

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50


class SheetRow(NamedTuple):
    where: str  # its file and line
    cells: dict[str, str]


class Header(NamedTuple):
    line: int  # from 1; 0 if there is none
    separator: str
    cells: list[str]

    def places(self, columns: Columns) -> dict[str, int]:
        ours = list(map(plain_heading, self.cells))
        found = {key: [name for name in names if name in ours] for key, names in columns.items()}
        return {key: ours.index(names[0]) for key, names in found.items() if names}

    def require_single(self, path: Path, places: Iterable[int]) -> None:
        ours = list(map(plain_heading, self.cells))
        for heading in (ours[place] for place in places if ours.count(ours[place]) > 1):
            raise InputError(
                f"{path}, line {self.line}: two columns are called {heading!r}. Keep one."
            )


class NotSuchSheet(InputError):
    """It is not text, or lacks the columns that are wanted."""


def read_sheet(path: Path, required: Columns, optional: Columns | None = None) -> list[SheetRow]:
    """The rows that are not empty."""
    lines = read_lines(path)
    if (header := find_header(lines, required)) is None:
        raise NotSuchSheet(
            f"{path} needs columns that are headed {','.join(required)}. Add or rename them."
        )
    places, rows = header.places({**required, **(optional or {})}), []
    header.require_single(path, places.values())
    for line, row in cell_rows(path, lines, header):
        where, cells = f"{path}, line {line}", {key: row[place] for key, place in places.items()}
        require_closed(where, *cells.values())
        if any(cells.values()):
            rows.append(SheetRow(where, cells))
    return rows


def read_lines(path: Path) -> list[str]:
    try:
        return io.StringIO(path.read_text("utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise NotSuchSheet(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def find_header(lines: Sequence[str], required: Columns) -> Header | None:
    """It shows the separator, wherever it is."""
    for number, line in enumerate(lines[:MAX_TITLE_LINES], 1):
        for separator in SEPARATORS:
            header = Header(number, separator, line_cells(line, separator))
            if header.places(required).keys() == required.keys():
                return header
    return None


def line_cells(line: str, separator: str) -> list[str]:
    return list(map(class_name, next(_reader([line[:100_000]], separator), [])))


def plain_heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def cell_rows(path: Path, lines: Sequence[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row under the header that is not empty, with its line, and as wide as the header."""
    reader, following = _reader(lines[header.line :], header.separator), header.line + 1
    width, headings = len(header.cells), list(map(plain_heading, header.cells))
    try:
        for row in reader:
            line, following = following, header.line + reader.line_num + 1
            cells = [class_name(cell) for cell in row] + [""] * (width - len(row))
            if any(cells[width:]):
                raise InputError(
                    f"{path}, line {line} has more cells than the others. Put quotes round a name "
                    f"that holds a {header.separator!r}."
                )
            # Files that were joined repeat their header.
            if any(cells) and any(map(str.__ne__, map(plain_heading, cells), headings)):
                yield line, cells[:width]
    except csv.Error:
        raise InputError(f"{path}, line {following} has a quote that is never closed.") from None


def require_closed(where: str, *cells: str) -> None:
    if any("\n" in cell for cell in cells):
        raise InputError(f"{where} has a quote that is not closed on that line.")


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)

"""Reading CSV files and Excel workbooks, as spreadsheets and people save them."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...models.errors import InputError
from .names import class_name

# Each column that is wanted, with the headings that it may have, the surest first.
Columns = Mapping[str, Sequence[str]]

MAX_BYTES = 1_000_000_000
MAX_TITLE_ROWS = 50
WORKBOOKS = (".xlsx", ".xlsm")

_SEPARATORS = ",;\t|"
_END = "\0end"  # follows the last row, so that a quote which is never closed swallows it
_SAVE_AS_CSV = "Save the table as CSV, with a column of files and a column of labels."
_UNPACK = "Load it yourself, and save its images with Pillow into a folder for each class."
# Formats that labels come in and that are not read, with their names and what to do.
UNREAD_FORMATS = {
    ".xml": ("XML", _SAVE_AS_CSV),
    ".xls": ("Excel 97-2003", "Save it as .xlsx or as CSV."),
    ".ods": ("OpenDocument", "Save it as .xlsx or as CSV."),
    ".numbers": ("Apple Numbers", "Export it as .xlsx or as CSV."),
    ".mat": ("MATLAB", _SAVE_AS_CSV),
    **dict.fromkeys((".yaml", ".yml"), ("YAML", _SAVE_AS_CSV)),
    **dict.fromkeys((".sqlite", ".sqlite3"), ("SQLite", _SAVE_AS_CSV)),
    **dict.fromkeys((".feather", ".arrow"), ("Arrow", "Save it as Parquet.")),
    **dict.fromkeys(
        (".pkl", ".pickle", ".pt", ".pth"),
        ("pickle", f"A pickle can run code, so be sure that you trust it. {_UNPACK}"),
    ),
    **dict.fromkeys((".npy", ".npz"), ("NumPy", _UNPACK)),
    **dict.fromkeys((".h5", ".hdf5"), ("HDF5", _UNPACK)),
    **dict.fromkeys((".tfrecord", ".tfrecords"), ("TFRecord", _UNPACK)),
}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Grid(NamedTuple):
    """The rows of a worksheet, or of a text file that is divided at one separator."""

    where: str  # the file, and any worksheet
    rows: list[Row]  # that are not empty
    worksheet: str = ""

    def under(self, header: Row) -> Iterator[Row]:
        """Yield the rows below a header, tidied and as wide as it is."""
        width, headings = len(header.cells), list(map(plain_heading, header.cells))
        for line, written in self.rows:
            if written[-1].endswith(_END):
                raise InputError(f"{self.where}, line {line} has a quote that is never closed.")
            if line <= header.line:
                continue
            cells = list(map(tidy, written)) + [""] * (width - len(written))
            if any(cells[width:]):
                raise InputError(
                    f"{self.where}, line {line} has more cells than the others. If a name holds "
                    "the separator, such as a comma, put the name in quotes."
                )
            # Files that were joined repeat their header.
            if any(map(str.__ne__, map(plain_heading, cells), headings)):
                yield Row(line, cells[:width])


class SheetRow(NamedTuple):
    where: str  # its file and line
    cells: dict[str, str]


class NotSuchSheet(InputError):
    """A sheet lacks the columns that are wanted."""


def read_sheet(path: Path, required: Columns, optional: Columns | None = None) -> list[SheetRow]:
    """Read the wanted columns from each row of a sheet, wherever its header is."""
    for grid in read_grids(path):
        for header in grid.rows[:MAX_TITLE_ROWS]:
            if _places(header, required).keys() == required.keys():
                places = _places(header, {**required, **(optional or {})})
                require_single(grid, header, places.values())
                rows = (
                    SheetRow(f"{grid.where}, line {line}", {k: cells[n] for k, n in places.items()})
                    for line, cells in grid.under(header)
                )
                return [row for row in rows if any(row.cells.values())]
    raise NotSuchSheet(
        f"{path} needs columns that are headed {','.join(required)}. Add or rename them."
    )


def _places(header: Row, columns: Columns) -> dict[str, int]:
    ours = list(map(plain_heading, header.cells))
    found = {key: [name for name in names if name in ours] for key, names in columns.items()}
    return {key: ours.index(names[0]) for key, names in found.items() if names}


def require_single(grid: Grid, header: Row, places: Iterable[int]) -> None:
    """Refuse a header in which one of those columns shares its heading with another."""
    ours = list(map(plain_heading, header.cells))
    if twice := [ours[place] for place in places if ours.count(ours[place]) > 1]:
        raise InputError(
            f"{grid.where}, line {header.line}: two columns are called {twice[0]!r}. Keep one."
        )


def read_grids(path: Path) -> Iterator[Grid]:
    """Yield a workbook's visible worksheets, or a text file divided at each separator in turn."""
    if path.suffix.lower() in WORKBOOKS:
        yield from _worksheets(path)
        return
    text = read_text(path)
    for separator in _SEPARATORS:
        if separator == "," or separator in text:
            yield Grid(str(path), _csv_rows(text, separator))


def read_text(path: Path) -> str:
    if unread := UNREAD_FORMATS.get(path.suffix.lower()):
        raise InputError(f"{path} is in the {unread[0]} format, which is not read. {unread[1]}")
    _require_small(path, path.stat().st_size)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def _require_small(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds over {MAX_BYTES:,} bytes, the limit for such a file.")


def _csv_rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if cells != [_END] and any(map(str.strip, cells)):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:  # an open quote has made a cell too long
        rows.append(Row(line, [_END]))
    return rows


def _worksheets(path: Path) -> list[Grid]:
    import openpyxl  # slow to import

    grids = []
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _require_small(path, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # which some programs state wrongly
                    cells = (list(map(_shown, row)) for row in sheet.iter_rows(values_only=True))
                    rows = [Row(n, row) for n, row in enumerate(cells, 1) if "".join(row).strip()]
                    grids.append(Grid(f"{path}, sheet {sheet.title!r}", rows, sheet.title))
    except (zipfile.BadZipFile, LookupError, SyntaxError, TypeError, ValueError):
        raise InputError(
            f"{path} is damaged, has a password, or is not an Excel workbook. Save it again."
        ) from None
    return grids


def _shown(value: object) -> str:
    """Give a workbook's cell as text, with whole numbers as Excel shows them."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def tidy(cell: str) -> str:
    """Give a cell's text without line breaks, invisible characters or spaces at its ends."""
    if cell.isascii() and "\n" not in cell:
        return cell.strip()
    visible = re.sub("[\u200b\ufeff]", "", cell).replace("\xa0", " ")
    return class_name(re.sub(r"\s*\n\s*", " ", visible))


def plain_heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())

"""A label file's columns, and which of them names the images."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .....models.images import Box
from ...csv_tables import plain_heading
from ...names import class_name
from ..folders import is_picture
from ..index import ImageIndex

FILE_HEADINGS = ("filename", "file", "filepath", "path", "image", "imagename", "imagepath")
ID_HEADINGS = ("id", "imageid", "img", "imgid", "fname", "name", "photo", "photoid")
LABEL_HEADINGS = ("label", "class", "classname", "category", "species")
SAMPLED_ROWS = 300


@dataclass
class Table:
    path: Path
    columns: dict[str, list[str]]  # by heading, or by number if the file has none
    image_column: str | None = None  # None if it names no images
    lines: list[int] | None = None  # of each row, in a text file
    boxes: list[Box | None] = field(default_factory=list)
    # A CSV with headings such as `filename,label`, which is labels whatever else the folder holds.
    is_declared: bool = False

    def where(self, row: int) -> str:
        place = f"line {self.lines[row]}" if self.lines else f"record {row + 1}"
        return f"{self.path}, {place}"


def sample(cells: Sequence[Any]) -> Sequence[Any]:
    return cells[:: len(cells) // SAMPLED_ROWS + 1]


def image_evidence(heading: str, cells: Sequence[str], index: ImageIndex) -> tuple[int, ...]:
    """Higher for a likelier image column, and empty unless half of its cells name images.

    Row numbers and class ids may happen to be the names of files, so they count for least.
    """
    given = [cell for cell in cells if cell]
    found = {cell for cell in given if index.names(cell)}
    if not found or 2 * sum(cell in found for cell in given) < len(given):
        return ()
    has_ending = any(is_picture(Path(cell)) for cell in found)
    is_headed = plain_heading(heading) in FILE_HEADINGS + ID_HEADINGS
    is_worded = not all(map(str.isdecimal, found))
    return has_ending, is_headed, is_worded, sum("/" in c or "\\" in c for c in found), len(found)


def image_column(columns: Mapping[str, Sequence[str]], index: ImageIndex) -> str | None:
    evidence = {name: image_evidence(name, sample(cells), index) for name, cells in columns.items()}
    return max(filter(evidence.get, evidence), key=evidence.__getitem__, default=None)


def from_records(path: Path, records: Iterable[Mapping[str, Any]], index: ImageIndex) -> Table:
    rows = [dict(_flat("", record)) for record in records]
    headings = dict.fromkeys(heading for row in rows for heading in row)
    columns = {heading: [row.get(heading, "") for row in rows] for heading in headings}
    return Table(path, columns, image_column(columns, index))


def _flat(heading: str, value: Any) -> Iterable[tuple[str, str]]:
    """A list is a label only if it has one item, or is one-hot."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flat(f"{heading}.{key}" if heading else str(key), inner)
    elif not isinstance(value, list):
        yield heading, "" if value is None or isinstance(value, bytes) else class_name(str(value))
    elif len(value) == 1:
        yield from _flat(heading, value[0])
    elif value.count(1) == 1 and value.count(0) == len(value) - 1:
        yield heading, str(value.index(1))

"""What a report is made of. All text here is plain: each format escapes it for itself."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from ....models.settings import Value

if TYPE_CHECKING:
    import matplotlib.figure

_NUMBER = re.compile(r"[-+−]?\d[\d,.]*%?( |$)|–( |$)|$")


class Bold(str):
    """A cell whose start is set in bold."""

    start: str

    def __new__(cls, start: str, rest: str = "") -> Self:
        cell = super().__new__(cls, start + rest)
        cell.start = start
        return cell


def split_bold(cell: str) -> tuple[str, str]:
    start = cell.start if isinstance(cell, Bold) else ""
    return start, cell[len(start) :]


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    rows: Sequence[Mapping[str, str]]  # for people: heading to text
    records: Sequence[Mapping[str, Value | None]]  # for programs, with accuracies as fractions
    notes: Sequence[str] = ()

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(heading for row in self.rows for heading in row))

    @property
    def cells(self) -> list[list[str]]:
        headings = self.headings
        return [[row.get(heading, "") for heading in headings] for row in self.rows]

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers, and so is aligned on the right."""
        return [all(map(_NUMBER.match, column)) for column in zip(*self.cells, strict=True)]


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    drawing: "matplotlib.figure.Figure"
    caption: str
    is_grid: bool = False  # its panels cannot be stacked, so on a phone it scrolls


@dataclass(frozen=True)
class Document:
    """A paragraph that goes with some files."""

    title: str
    text: str
    files: Mapping[str, str]


Part = Table | Figure | Document | str


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True)
class Chapter:
    """One sweep's sections, or those that compare several."""

    folder: str  # of its files, inside the report's
    title: str
    sections: Sequence[Section]

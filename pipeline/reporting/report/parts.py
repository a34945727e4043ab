"""What a report is made of, and its tables as files. Text is plain until a format escapes it."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from ....models.settings import Value
from ..tables import csv_text, printable

if TYPE_CHECKING:
    import matplotlib.figure

_NUMBER = re.compile(r"[-+−]?\d[\d,.]*[%‡]?( |$)|–( |$)|$")

_LONGEST_CELL, _NARROWEST_WRAP = 24, 14  # characters
_EM, _EM_BETWEEN = 0.52, 0.75  # of a character, and between two columns
_NARROW_EM = 25  # the line of a two-column paper, in this font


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


def table_files(table: Table) -> dict[str, str]:
    """Write a table as Markdown, LaTeX and CSV, by the names of their files."""
    formats = {"md": markdown, "tex": latex, "csv": comma_separated}
    return {f"{table.name}.{suffix}": write(table) for suffix, write in formats.items()}


def markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = line("--:" if right else "---" for right in table.numeric)
    head, *body = (line(map(_markdown_cell, row)) for row in (table.headings, *table.cells))
    return "\n\n".join(["\n".join([head, rule, *body]), *map(markdown_text, table.notes)]) + "\n"


def _markdown_cell(cell: str) -> str:
    bold, rest = map(markdown_text, split_bold(cell))
    return f"**{bold}**{rest}" if bold else rest


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", printable(text))


def comma_separated(table: Table) -> str:
    keys = list(dict.fromkeys(key for record in table.records for key in record))
    return csv_text([keys, *(map(record.get, keys) for record in table.records)])


_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        # After the line break that ends a row, [ and * would be read as its options.
        **{sign: f"{{{sign}}}" for sign in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "−": "$-$",
        "→": r"$\rightarrow$",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
    }
)


class _Column(NamedTuple):
    heading: str
    cells: Sequence[str]
    is_numeric: bool

    @property
    def longest(self) -> int:
        return max(map(len, ("", *self.cells, *self.heading.split())))

    @property
    def wraps(self) -> bool:
        return self.longest > _LONGEST_CELL

    @property
    def least_em(self) -> float:
        return _EM * (_NARROWEST_WRAP if self.wraps else self.longest) + _EM_BETWEEN


def latex(table: Table) -> str:
    """Write a table as LaTeX, to be `\\input` into a table environment. It needs booktabs.

    A wide table is written twice. Where the line is too short for the first form, TeX takes the
    second, in which the columns go on in further blocks.
    """
    cells = zip(*table.cells, strict=True)
    columns = list(map(_Column, table.headings, cells, table.numeric))
    body, blocks = _tabular(columns), _blocks(columns)
    if len(blocks) > 1:
        split = [line for block in blocks for line in (*_tabular(block), r"\par\smallskip")]
        body = [rf"\ifdim\linewidth>{_least_em(columns)}em", *body, r"\else", *split, r"\fi"]
    notes = (rf"\par\noindent {_breakable(note)}" for note in table.notes)
    start = r"{\footnotesize\sloppy\setlength{\tabcolsep}{3pt}\setlength{\parindent}{0pt}"
    return "\n".join([start, *body, *notes, "\\par}\n"])


def _least_em(columns: Sequence[_Column]) -> int:
    return math.ceil(sum(column.least_em for column in columns))


def _blocks(columns: Sequence[_Column]) -> list[list[_Column]]:
    """Split the columns into blocks that fit a narrow line. Each repeats the first column."""
    blocks = [list(columns[:2])]
    for column in columns[2:]:
        if _least_em([*blocks[-1], column]) > _NARROW_EM:
            blocks.append([columns[0]])
        blocks[-1].append(column)
    return blocks


def _tabular(columns: Sequence[_Column]) -> list[str]:
    """Write one tabular. Columns of long texts wrap, and share the width that the others leave."""
    wrapping = sum(column.wraps for column in columns)
    taken = _least_em([c for c in columns if not c.wraps]) + _EM_BETWEEN * wrapping
    paragraph = rf"p{{\dimexpr(\linewidth-{taken:g}em)/{wrapping}\relax}}"
    kinds = (paragraph if c.wraps else "r" if c.is_numeric else "l" for c in columns)
    texts = ([_heading(c), *(_cell(cell, c.wraps) for cell in c.cells)] for c in columns)
    head, *rows = (" & ".join(row) + r" \\" for row in zip(*texts, strict=True))
    body = [r"\toprule", head, r"\midrule", *rows, r"\bottomrule"]
    return [rf"\begin{{tabular}}{{{''.join(kinds)}}}", *body, r"\end{tabular}"]


def _heading(column: _Column) -> str:
    lines = textwrap.wrap(
        column.heading, column.longest, break_long_words=False, break_on_hyphens=False
    )
    if column.wraps or len(lines) < 2:
        return _cell(column.heading, column.wraps)
    stacked = r" \\ ".join(map(latex_text, lines))
    side = "r" if column.is_numeric else "l"
    return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}"


def _cell(cell: str, wraps: bool) -> str:
    bold, rest = map(_breakable if wraps else latex_text, split_bold(cell))
    text = rf"\textbf{{{bold}}}{rest}" if bold else rest
    return rf"\rightskip\fill {text}" if wraps else text


def _breakable(text: str) -> str:
    """Escape a text, and let its long words break after a sign or, failing that, anywhere."""

    def broken(word: str) -> str:
        if len(word) <= _NARROWEST_WRAP or "--" in word:
            return latex_text(word)
        pieces = re.split(r"(?<=[_/=])(?=.)", word)
        parts = (re.findall(".{1,7}", p) if len(p) > _NARROWEST_WRAP else [p] for p in pieces)
        return r"\allowbreak{}".join(latex_text(part) for each in parts for part in each)

    return " ".join(map(broken, text.split(" ")))


def latex_text(text: str) -> str:
    # Two hyphens would become a dash.
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))

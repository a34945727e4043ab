"""A table as Markdown, LaTeX and CSV."""

import csv
import io
import math
import re
from collections.abc import Iterable

from ..tables import printable, spreadsheet_text
from .parts import Table

_LONGEST_CELL = 24  # characters
_EM, _EM_BETWEEN = 0.48, 0.75  # of a character, and between two columns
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
        "†": r"\dag{}",
    }
)


def table_files(table: Table) -> dict[str, str]:
    formats = {"md": markdown, "tex": latex, "csv": comma_separated}
    return {f"{table.name}.{suffix}": write(table) for suffix, write in formats.items()}


def markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = line("--:" if right else "---" for right in table.numeric)
    head, *body = (line(map(_markdown_text, row)) for row in (table.headings, *table.cells))
    return "\n\n".join(["\n".join([head, rule, *body]), *map(_markdown_text, table.notes)]) + "\n"


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", printable(text))


def latex(table: Table) -> str:
    """To be `\\input` into a table environment. It needs the package booktabs."""
    head, *body = (
        " & ".join(map(_latex_text, row)) + r" \\" for row in (table.headings, *table.cells)
    )
    notes = (rf"\par {_latex_text(note)}" for note in table.notes)
    rows = [r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
    tabular = [rf"\begin{{tabular}}{{{_latex_columns(table)}}}", *rows, r"\end{tabular}"]
    return "\n".join([r"{\footnotesize\setlength{\tabcolsep}{3pt}", *tabular, *notes, "\\par}\n"])


def _latex_columns(table: Table) -> str:
    """Columns of long texts wrap, and share the width that the others leave."""
    columns = list(zip(table.headings, *table.cells, strict=True))
    lengths = [max(map(len, column)) for column in columns]
    wraps = [
        length > _LONGEST_CELL >= max(map(len, " ".join(column).split()))
        for length, column in zip(lengths, columns, strict=True)
    ]
    fixed = sum(length for length, wrap in zip(lengths, wraps, strict=True) if not wrap)
    taken = math.ceil(_EM * fixed + _EM_BETWEEN * len(columns))
    paragraph = rf"p{{\dimexpr(\linewidth-{taken}em)/{sum(wraps)}\relax}}"
    kinds = zip(wraps, table.numeric, strict=True)
    return "".join(paragraph if wrap else "r" if right else "l" for wrap, right in kinds)


def _latex_text(text: str) -> str:
    # Two hyphens would become a dash.
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))


def comma_separated(table: Table) -> str:
    out = io.StringIO()
    keys = list(dict.fromkeys(key for record in table.records for key in record))
    for record in (dict(zip(keys, keys, strict=True)), *table.records):
        row = map(record.get, keys)
        cells = (spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row)
        csv.writer(out).writerow(cells)
    return out.getvalue()

"""A table as Markdown, LaTeX and CSV."""

import re
from collections.abc import Iterable

from ..tables import csv_text, printable
from .latex import latex
from .parts import Table, split_bold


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

"""Tables and phrases that several commands share, in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Mapping
from typing import Literal

from rich import box
from rich.table import Table

from ...models.pretrained.names import CAVEAT
from ...models.settings import Value


def table(columns: Mapping[str, Literal["left", "right"]], wrap: str | None = None) -> Table:
    """Only the column `wrap` gives way on a narrow terminal."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for header, justify in columns.items():
        made.add_column(header, justify=justify, no_wrap=header != wrap, overflow="fold")
    return made


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}" if number == 1 else f"{number:,} {thing}s"


def settings_text(settings: Mapping[str, Value]) -> str:
    """As `--set` takes them, with numbers rounded."""
    return " ".join(
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={str(value).lower()}"
        for key, value in settings.items()
    )


def printable(text: str) -> str:
    """A file's name may hold a terminal's control codes, or bytes that are no text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def spreadsheet_text(text: str) -> str:
    """After an apostrophe, a spreadsheet does not run it as a formula."""
    text = text.encode(errors="backslashreplace").decode()
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Write rows as CSV that is safe to open in a spreadsheet."""
    writer = csv.writer(out := io.StringIO())
    for row in rows:
        writer.writerow(spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row)
    return out.getvalue()


def marked(text: str, pretrained: str | None) -> str:
    return f"{text} †" if pretrained else text


def pretrained_note(encoders: Iterable[str | None]) -> list[str]:
    """The line that explains `marked`, if anything was."""
    names = sorted(set(filter(None, encoders)))
    return [f"† On the pretrained {' and '.join(names)}. {CAVEAT}"] if names else []

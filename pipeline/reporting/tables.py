"""Tables, pages and phrases that several commands share, in which users' text stays text."""

import base64
import csv
import hashlib
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from rich import box
from rich.table import Table

from ...models.pretrained.names import CAVEAT
from ...models.settings import Value


def table(columns: Mapping[str, Literal["left", "right"]], wrap: str | None = None) -> Table:
    """Make an empty table, of which only the column `wrap` folds on a narrow terminal.

    Add users' text to it as `Text`, so that it is never read as markup.
    """
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for header, justify in columns.items():
        made.add_column(header, justify=justify, no_wrap=header != wrap, overflow="fold")
    return made


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}" if number == 1 else f"{number:,} {thing}s"


def settings_text(settings: Mapping[str, Value]) -> str:
    """Write settings as `--set` takes them, with numbers rounded."""
    return " ".join(
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={str(value).lower()}"
        for key, value in settings.items()
    )


def printable(text: str) -> str:
    """Escape the control codes and undecodable bytes that a file's name may hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would run as a formula."""
    text = text.encode(errors="backslashreplace").decode()
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def spreadsheet_row(row: Iterable[object]) -> list[object]:
    return [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row]


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Write rows as CSV that is safe to open in a spreadsheet."""
    csv.writer(out := io.StringIO()).writerows(map(spreadsheet_row, rows))
    return out.getvalue()


def marked(text: str, pretrained: str | None, transductive: bool = False) -> str:
    """Mark a text that is about a pretrained encoder, or about a transductive method."""
    if transductive:
        text += " (transductive)"
    return f"{text} †" if pretrained else text


def pretrained_note(encoders: Iterable[str | None]) -> list[str]:
    """Explain the dagger in one line, if any of the encoders is pretrained."""
    names = sorted(set(filter(None, encoders)))
    return [f"† On the pretrained {' and '.join(names)}. {CAVEAT}"] if names else []


def render_page(template: str, **values: object) -> bytes:
    """Fill in one of this package's HTML templates, and escape the values."""
    import jinja2  # late, so that commands without a page start sooner

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(value) if _is_text(value) else value,
    )
    environment.filters["base64"] = _base64
    environment.filters["sha256"] = lambda text: _base64(hashlib.sha256(text.encode()).digest())
    return environment.get_template(template).render(**values).encode()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _is_text(value: object) -> bool:
    """Whether a value is plain text. A macro's result is a string too, but it is HTML."""
    return isinstance(value, str) and not hasattr(value, "__html__")

"""Where text goes: results to standard output, progress to standard error, or to a notebook."""

import html
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

_REFRESH_SECONDS = 0.5


# So wide that no table is folded, and a row stays one line.
_PIPED_WIDTH = 1000
_PLAIN: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def as_html(parts: Iterable[RenderableType]) -> str:
    # The classes keep MathJax from typesetting a name that has dollar signs in it.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_part, parts))}</div>'


def _part(part: Any) -> str:
    if isinstance(part, Table):
        return _table(part)
    if isinstance(part, Group):
        return "".join(map(_part, part.renderables))
    if isinstance(part, Padding):
        return _part(part.renderable)
    return f'<div style="white-space: pre-wrap">{html.escape(str(part))}</div>'


def _table(table: Table) -> str:
    def row(tag: str, cells: Iterable[object], is_bold: bool) -> str:
        tags = (
            f'<{tag} style="text-align: {column.justify}">{html.escape(str(cell))}</{tag}>'
            for column, cell in zip(table.columns, cells, strict=True)
        )
        style = ' style="font-weight: bold"' if is_bold else ""
        return f"<tr{style}>{''.join(tags)}</tr>"

    head = row("th", (column.header for column in table.columns), False)
    rows = zip(table.rows, *(column.cells for column in table.columns), strict=True)
    body = "".join(row("td", cells, each.style == "bold") for each, *cells in rows)
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"


class NotebookDisplay:
    """One output of a cell, which is redrawn as the work goes on."""

    def __init__(self, render: Callable[[], Iterable[RenderableType]]) -> None:
        self._render = render
        self._handle: Any = None
        self._pending: threading.Timer | None = None
        self._drawing = threading.Lock()

    def refresh(self) -> None:
        """Redraw soon. Changes that come close together are drawn as one."""
        if self._handle is None:
            self.draw()
        elif self._pending is None:
            self._pending = timer = threading.Timer(_REFRESH_SECONDS, self.draw)
            timer.start()

    def draw(self) -> None:
        from IPython.display import HTML, display

        with self._drawing:
            if self._pending:
                self._pending.cancel()
            self._pending = None
            page = HTML(as_html(self._render()))
            if self._handle:
                self._handle.update(page)
            else:
                self._handle = display(page, display_id=True)


def result_console() -> Console:
    """Make the console for a command's result, on standard output."""
    return Console(**_PLAIN, width=None if sys.stdout.isatty() else _PIPED_WIDTH)


def progress_console() -> Console:
    """Make the console for progress, on standard error."""
    if in_notebook():
        return _text_console()  # a notebook shows standard error as a warning
    return Console(**_PLAIN, stderr=True, width=None if sys.stderr.isatty() else _PIPED_WIDTH)


def _text_console() -> Console:
    return Console(**_PLAIN, width=_PIPED_WIDTH, force_terminal=False, force_jupyter=False)


def say(console: Console, *parts: RenderableType) -> None:
    for part in parts:
        # The terminal wraps text itself, so that a path or a command can be copied whole.
        console.print(part, soft_wrap=isinstance(part, str | Text))


def plain_text(*parts: RenderableType) -> str:
    console = _text_console()
    with console.capture() as capture:
        say(console, *parts)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())

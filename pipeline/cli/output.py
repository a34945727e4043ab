"""Results go to standard output, and everything else to standard error."""

import json
import logging
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console, RenderableType


def _console(stderr: bool) -> "Console":
    from rich.console import Console

    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    # Piped tables are not folded, so that a row stays one line.
    width = 1000 if piped else None
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def errors() -> "Console":
    return _console(stderr=True)


def say(console: "Console", *parts: "RenderableType") -> None:
    from rich.text import Text

    for part in parts:
        # The terminal wraps text itself, so that a path or a command can be copied whole.
        console.print(part, soft_wrap=isinstance(part, str | Text))


def show(as_json: bool, document: dict[str, Any], *parts: "RenderableType") -> None:
    """Print a command's result in one of its two forms."""
    if as_json:
        print(json.dumps(document, indent=1))
    else:
        say(_console(stderr=False), *parts)


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Through sys.stderr as it is now, which a live display redirects above itself.
        print(f"Note: {record.getMessage()}", file=sys.stderr)

"""Where text goes: results to standard output, and progress to standard error."""

import sys
from typing import Any

from rich.console import Console, RenderableType
from rich.text import Text

from .notebook import in_notebook

# So wide that no table is folded, and a row stays one line.
_PIPED_WIDTH = 1000
_PLAIN: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}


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

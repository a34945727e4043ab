"""Printing a command's result, as text or as JSON."""

import json
import logging
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from ..commands.result import Result

AnyResult = TypeVar("AnyResult", bound="Result")


def show(as_json: bool, call: Callable[[], AnyResult]) -> AnyResult:
    """Print what `call` returns or, if it raises, any result that it had by then."""
    try:
        result = call()
    except BaseException as error:
        if partial := getattr(error, "result", None):
            _print(as_json, partial)
        raise
    _print(as_json, result)
    return result


def _print(as_json: bool, result: "Result") -> None:
    from ..reporting.console import result_console, say  # late, so that --help is instant

    if as_json:
        print(json.dumps(result.to_dict(), indent=1))
    else:
        say(result_console(), *result.describe())


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Through sys.stderr as it is now, which a live display redirects above itself.
        print(f"Note: {record.getMessage()}", file=sys.stderr)

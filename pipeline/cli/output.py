"""Calling a command's function and printing its result, as text or as JSON."""

import json
import logging
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...models.errors import InputError
from ..workspace import Workspace

if TYPE_CHECKING:
    from ..commands.result import Result

Command = Callable[..., Any]


def show(function: Command, *arguments: Any, as_json: bool, **keywords: Any) -> Any:
    """Print what a function returns or, if it raises, any result that it had by then."""
    try:
        result = function(*arguments, **keywords)
    except BaseException as error:
        if partial := getattr(error, "result", None):
            _print(partial, as_json)
        raise
    _print(result, as_json)
    return result


def _print(result: "Result", as_json: bool) -> None:
    from ..reporting.console import result_console, say  # late, so that --help is instant

    if as_json:
        print(json.dumps(result.to_dict(), indent=1))
    else:
        say(result_console(), *result.describe())


def _demo(demo: Command, **keywords: Any) -> None:
    from ..reporting.status import after_the_demo

    result = show(demo, **keywords)
    print(
        *after_the_demo(Workspace.at(keywords["workspace"]), result.pack.pack),
        sep="\n",
        file=sys.stderr,
    )


def _ui(ui: Command, **keywords: Any) -> None:
    with ui(**keywords) as served:
        first, *links = served.describe()
        print(
            f"{first} (Ctrl-C stops it)" if served.is_local else first, *links, sep="\n", flush=True
        )
        served.wait()


def _predict(
    predict: Command, *arguments: Any, as_json: bool, as_csv: bool, **keywords: Any
) -> None:
    """Print each prediction as it comes, so that memory does not grow with the queries."""
    from ..commands.arguments import explaining_errors
    from ..reporting.predictions import write_csv, write_json, write_table

    if as_csv and as_json:
        raise InputError("Give --csv or --json, and not both.")
    if as_json:  # which has every field, and so needs their notes
        keywords["top"] = keywords["top"] or 1
    result = predict(*arguments, stream=True, **keywords)
    with explaining_errors():  # the network runs only now
        if as_json:
            write_json(result.predictions, result.unreadable, sys.stdout)
        else:
            (write_csv if as_csv else write_table)(result.predictions, result.columns, sys.stdout)
    if keywords["html"]:
        print(f"Wrote {keywords['html']}", file=sys.stderr)


PRINTERS: dict[str, Command] = {"demo": _demo, "ui": _ui, "predict": _predict}


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Through sys.stderr as it is now, which a live display redirects above itself.
        print(f"Note: {record.getMessage()}", file=sys.stderr)

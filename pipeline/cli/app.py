"""The `fewsweep` command, and its exit statuses."""

import logging
import os
import signal
import sys
import tempfile
from pathlib import Path
from types import FrameType

import typer

from ...models.errors import FewsweepError, InputError
from ..search.stopping import SIGNALS, Interrupted, exit_if_stuck
from . import champion, data, end_to_end, models, report, search, sweeping
from .output import NoteHandler

_QUIET_LIBRARIES = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
}

app = typer.Typer(
    help="Hyperparameter search for few-shot fine-grained image classification.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing rich would take a third of the time of --help
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    end_to_end.demo,
    end_to_end.run,
    data.pack,
    models.methods,
    models.train,
    sweeping.sweep,
    search.status,
    search.ui,
    report.report,
    champion.promote,
    champion.rollback,
    models.evaluate,
    models.predict,
    champion.export,
):
    app.command()(command)


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise Interrupted(number)


def main() -> None:
    try:
        run()
    except SystemExit as leaving:
        exit_if_stuck(int(leaving.code or 0))
        raise


def run() -> None:
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    # Matplotlib's list of fonts, which it would otherwise leave in the user's home.
    fonts = Path(tempfile.gettempdir(), f"fewsweep_fonts_{os.getuid()}")
    os.environ.setdefault("MPLCONFIGDIR", str(fonts))
    log = logging.getLogger("fewsweep")
    log.handlers, log.propagate = [NoteHandler()], False
    for number in SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as it is under nohup
            signal.signal(number, _interrupt)
    try:
        app(prog_name="fewsweep")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal_number)
    except (FewsweepError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        wrong_path = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
        sys.exit(2 if isinstance(error, (InputError, PermissionError, *wrong_path)) else 1)

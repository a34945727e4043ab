"""The `fewsweep` command, and its exit statuses."""

import logging
import sys
from typing import Annotated

import typer

from ...models import VERSION
from ...models.errors import PATH_ERRORS, FewsweepError, InputError
from ..environment import dedicated_process
from ..search.signals import Interrupted, exit_if_stuck, raise_on_signals
from . import data, end_to_end, evaluation, galleries, promotion, reports, serving, sweeps, training
from .output import NoteHandler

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
    data.inspect,
    data.pack,
    training.methods,
    training.train,
    sweeps.sweep,
    sweeps.compare,
    sweeps.status,
    reports.ui,
    reports.report,
    promotion.promote,
    promotion.rollback,
    evaluation.evaluate,
    training.refit,
    serving.predict,
    serving.export,
):
    app.command()(command)
gallery = typer.Typer(
    help="Keep a model with its classes' examples, to predict from and to serve.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
for action in (galleries.build, galleries.add, galleries.remove, galleries.check):
    gallery.command()(action)
app.add_typer(gallery, name="gallery")


@app.callback(invoke_without_command=True)
def show_version(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"fewsweep {VERSION}")
        raise typer.Exit


def main() -> None:
    try:
        run()
    except SystemExit as leaving:
        exit_if_stuck(int(leaving.code or 0))
        raise


def run() -> None:
    log = logging.getLogger("fewsweep")
    log.handlers, log.propagate = [NoteHandler()], False
    raise_on_signals()
    try:
        with dedicated_process():
            app(prog_name="fewsweep")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal_number)
    except (FewsweepError, OSError) as error:
        print(*getattr(error, "__notes__", ()), f"Error: {error}", sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, (InputError, *PATH_ERRORS)) else 1)

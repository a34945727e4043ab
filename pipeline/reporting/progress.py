"""Progress bars on a terminal, counts in a notebook, and a line now and then when piped."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

from ..data.progress import MINOR_STAGES, ProgressCallback
from .console import progress_console
from .notebook import NotebookDisplay, in_notebook
from .pace import Pace


@contextmanager
def progress_bars(console: Console | None = None) -> Iterator[ProgressCallback]:
    """Lines that are printed to `console` meanwhile appear above the bars."""
    console = console or progress_console()
    shown: AbstractContextManager[ProgressCallback]
    if in_notebook():
        shown = _notebook_counts()
    else:
        shown = _bars(console) if console.is_terminal else nullcontext(PlainProgress(console))
    with shown as advance:
        yield advance


class PlainProgress:
    """For a pipe or a log. A stage that is over quickly gets one line at most."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._paces: dict[str, Pace] = {}

    def __call__(self, stage: str, done: int, total: int) -> None:
        if stage not in self._paces:
            self._paces[stage] = Pace(stage, done)
            if stage not in MINOR_STAGES:
                self._console.print(f"{stage}: {total:,} to do" if total > 1 else stage)
        if line := self._paces[stage].line(done, total):
            self._console.print(line)
        if done == total and stage in MINOR_STAGES:
            del self._paces[stage]


@contextmanager
def _bars(console: Console) -> Iterator[ProgressCallback]:
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn())
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, TimeRemainingColumn(), console=console, transient=True) as bars:

        def advance(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total or None, completed=done)
            bars.update(tasks[stage], completed=done)
            if done == total and stage in MINOR_STAGES:
                bars.remove_task(tasks.pop(stage))

        yield advance


@contextmanager
def _notebook_counts() -> Iterator[ProgressCallback]:
    lines: dict[str, str] = {}
    display = NotebookDisplay(lambda: list(lines.values()))

    def advance(stage: str, done: int, total: int) -> None:
        lines[stage] = f"{stage}: {done:,} of {total:,}" if total > 1 else stage
        if done == total and stage in MINOR_STAGES:
            del lines[stage]
        display.refresh()

    try:
        yield advance
    finally:
        if lines:
            lines.clear()
            display.draw()

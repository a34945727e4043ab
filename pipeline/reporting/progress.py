"""Progress bars on a terminal, counts in a notebook, and a line now and then when piped."""

import time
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

from ..data.progress import MINOR_STAGES, ProgressCallback, describe_count
from .console import NotebookDisplay, in_notebook, progress_console

PERIOD_SECONDS = 10.0  # before a stage's first line; later ones come more and more slowly
_LONGEST_PERIOD_SECONDS = 120.0


def progress_bars(console: Console | None = None) -> AbstractContextManager[ProgressCallback]:
    """Show progress in the way that suits the output. Lines printed meanwhile go above the bars."""
    if in_notebook():
        return _notebook_counts()
    console = console or progress_console()
    return _bars(console) if console.is_terminal else nullcontext(PlainProgress(console))


class PlainProgress:
    """Progress as lines, for a pipe or a log. A stage that ends quickly gets one line at most."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._starts: dict[str, tuple[float, int]] = {}  # each stage's first time and count
        self._due: dict[str, float] = {}  # when its next line is

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if stage not in self._starts:
            self._starts[stage], self._due[stage] = (now, done), now + PERIOD_SECONDS
            if stage not in MINOR_STAGES:
                self._console.print(f"{stage}: {total:,} to do" if total > 1 else stage)
        began, first = self._starts[stage]
        if now >= self._due[stage] and done > first and done != total:
            spent = now - began
            self._due[stage] = now + min(max(PERIOD_SECONDS, spent / 4), _LONGEST_PERIOD_SECONDS)
            line = describe_count(stage, done, total, done - first, spent)
            self._console.print(line if total else f"{stage}: {done:,} so far")
        if done == total and stage in MINOR_STAGES:
            del self._starts[stage]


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

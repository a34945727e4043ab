"""Progress bars on a terminal, and one line for each stage when piped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)


@contextmanager
def progress_bars(console: Console) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of a stage's name, the items done and their total."""
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn())
    bars = Progress(*columns, TimeRemainingColumn(), console=console, transient=True)
    tasks: dict[str, TaskID] = {}

    def advance(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total, completed=done)
            if not console.is_terminal:
                console.print(f"{stage}: {total:,} to do" if total > 1 else stage)
        bars.update(tasks[stage], completed=done)

    if console.is_terminal:
        bars.start()
    try:
        yield advance
    finally:
        if console.is_terminal:
            bars.stop()

"""A running comparison: its plan first, and then a live table or plain lines."""

import time

from rich.console import Console, Group, RenderableType
from rich.text import Text

from ...comparison.records import Progress
from ...data.progress import duration
from ..live import LiveDisplay
from ..tables import counted
from .status import cell_name, cells_table, stage, work_left

_PRIOR_SECONDS = 60.0  # the weight of a comparison's first estimate, against its pace so far


class ComparisonDisplay(LiveDisplay):
    """A running comparison, led by its plan. Call it with the progress after each change."""

    silence_seconds = 60.0

    def __init__(self, console: Console) -> None:
        self._latest: Progress | None = None
        self._start: tuple[float, float] | None = None  # when work began, and the estimate then
        super().__init__(console)

    def __call__(self, progress: Progress) -> None:
        before, self._latest = self._latest, progress
        if progress.workers and self._start is None:
            self._start = time.monotonic(), progress.seconds
            self._say(_plan(progress, progress.workers))
        self._refresh()
        if self._is_piped and before and self._start:
            lines = [
                f"{cell_name(cell)}: {stage(cell, progress.trials)}"
                for cell, was in zip(progress.cells, before.cells, strict=True)
                if stage(cell, progress.trials) != stage(was, progress.trials)
            ]
            if lines or self._is_line_due:
                self._say(". ".join([*lines, self._left(progress)]))

    def render(self) -> RenderableType:
        if self._is_closed:
            return Text("")
        if self._stage or (progress := self._latest) is None:
            return Text(self._stage or "Checking the file and the packs")
        due = sorted(progress.cells, key=lambda cell: (not cell.is_running, not cell.remaining))
        shown = due[: max(3, self._console.height - 8)]
        return Group(
            Text(f"{progress.name}. {self._left(progress)}", "bold"),
            cells_table([cell for cell in progress.cells if cell in shown], progress.trials),
        )

    def _left(self, progress: Progress) -> str:
        if not (left := work_left(progress.cells)):
            return "Nothing is left."
        if self._start is None or not progress.workers:
            return f"Left: {left}."
        spent = time.monotonic() - self._start[0]
        expected = max(0.0, self._start[1] - progress.seconds) / progress.workers
        pace = (spent + _PRIOR_SECONDS) / (expected + _PRIOR_SECONDS)
        return f"Left: {left}; about {duration(pace * progress.seconds / progress.workers)}."


def _plan(progress: Progress, workers: int) -> str:
    cells = [cell for cell in progress.cells if cell.remaining]
    return (
        f"To run, for {counted(len(cells), 'cell')}: {work_left(cells)}. That takes about "
        f"{duration(progress.seconds / workers)} on {counted(workers, 'worker')} as fast as this "
        "machine."
    )

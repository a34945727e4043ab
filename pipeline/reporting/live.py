"""A running sweep or comparison: a live table on a terminal or in a notebook, or lines in a log."""

import math
import time
from abc import ABC, abstractmethod
from itertools import islice, zip_longest
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from ..comparison.records import Progress
from ..data.progress import duration
from ..search.estimate import seconds_left
from ..search.records import Sweep, TrialRecord
from .comparison_table import cell_name, cells_table, stage, work_left
from .console import NotebookDisplay, in_notebook, say
from .progress import PlainProgress
from .status import best_line, tally, trials_table
from .tables import counted, settings_text

_TRIALS_IN_A_LINE = 8
_LONG_SECONDS = 3 * 3600
_SHORTEN = (
    "To end sooner, lower --trials or give --time-budget, or start again with --set images=N."
)

_PRIOR_SECONDS = 60.0  # the weight of a comparison's first estimate, against its pace so far


class LiveDisplay(ABC):
    """A table that is redrawn on a terminal or in a notebook. A log gets lines instead."""

    silence_seconds: float  # after which a log gets a line, though nothing has ended

    def __init__(self, console: Console) -> None:
        self._console = console
        self._is_closed = False
        self._stage = ""  # of the work before the first trial
        self._live = Live(
            console=console, get_renderable=self.render, refresh_per_second=1, transient=True
        )
        self._cell = NotebookDisplay(lambda: [self.render()]) if in_notebook() else None
        self._is_piped = not console.is_terminal and not self._cell
        self._plain, self._last_line = PlainProgress(console), time.monotonic()

    @abstractmethod
    def render(self) -> RenderableType: ...

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        self._refresh()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()
        if self._cell:
            self._is_closed = True
            self._cell.draw()

    def progress(self, stage: str, done: int, total: int) -> None:
        if self._is_piped:
            self._plain(stage, done, total)
        self._stage = f"{stage}: {done:,} of {total:,}" if done < total else ""
        self._refresh()

    def _refresh(self) -> None:
        if self._cell:
            self._cell.refresh()

    def _say(self, line: str) -> None:
        say(self._console, line)
        self._last_line = time.monotonic()

    @property
    def _is_line_due(self) -> bool:
        return time.monotonic() - self._last_line > self.silence_seconds


class SweepDisplay(LiveDisplay):
    """A running sweep. Call it with the sweep after each change."""

    silence_seconds = 30.0

    def __init__(self, console: Console, deadline: float | None = None) -> None:
        self._sweep: Sweep | None = None
        self._deadline = deadline  # by time.monotonic
        self._printed: dict[int, tuple[str, int]] = {}
        super().__init__(console)

    def __call__(self, sweep: Sweep) -> None:
        if self._sweep is None:
            self._printed = {trial.number: _standing(trial) for trial in sweep.trials}
        before, self._sweep = self._sweep, sweep
        if sweep.timings and not (before and before.timings):
            self._say(sweep_plan(sweep, self._time_budget))
        self._refresh()
        if not self._is_piped:
            return
        for trial, was in zip_longest(sweep.trials, before.trials if before else ()):
            # A record is replaced when it changes, so most of a long sweep is skipped at once.
            if trial is was and trial.state != "unfinished":
                continue
            is_news = self._printed.get(trial.number) != _standing(trial)
            if is_news and sweep.activity(trial) not in ("waiting", "unfinished"):
                self._say(self._line(sweep, trial))
                self._printed[trial.number] = _standing(trial)
        if sweep.running and self._is_line_due:
            self._say(self._running_line(sweep))

    def _running_line(self, sweep: Sweep) -> str:
        counts = (
            f"trial {number}: "
            + sweep.stages.get(number, f"{done:,} of {sweep.trials[number].budget:,} episodes")
            for number, done in sorted(sweep.running.items())
        )
        listed = "; ".join(islice(counts, _TRIALS_IN_A_LINE))
        return f"{listed}. {self._tally(sweep)}"

    def _line(self, sweep: Sweep, trial: TrialRecord) -> str:
        is_running = trial.state == "unfinished"
        shown = trial.history[-1].score if is_running and trial.history else trial.score
        score = f"{trial.episodes:,} episodes, validation {shown.brief}" if shown else ""
        if trial.paused:
            news = f"paused. {self._tally(sweep)}"
        elif is_running:
            news = score or f"started, {trial.method} {settings_text(sweep.searched(trial))}"
        else:
            detail = str(trial.reason).rstrip(".") if trial.state == "failed" else score
            news = f"{trial.state}, {detail}. {self._tally(sweep)}"
        return f"trial {trial.number}: {news.strip()}"

    def render(self) -> RenderableType:
        if (sweep := self._sweep) is None:
            return Text("" if self._is_closed else "Checking the space and the pack")
        if self._stage:
            return Text(self._stage)
        header = Text(f"{sweep.name}: {self._tally(sweep)}", "bold")
        if not sweep.driver or not sweep.trials:
            return header
        # Running trials first, then the best, then the latest; a row may wrap to two lines.
        best = sweep.best
        ranked = sorted(
            sweep.trials, key=lambda t: (t.number not in sweep.running, t is not best, -t.number)
        )
        shown = sorted(ranked[: max(3, (self._console.height - 6) // 2)], key=lambda t: t.number)
        stages = (Text(f"trial {n}: {stage}") for n, stage in sorted(sweep.stages.items()))
        return Group(
            header, trials_table(sweep, shown), *stages, Text(best_line(sweep) if best else "")
        )

    def _tally(self, sweep: Sweep) -> str:
        """Count the trials that have ended, and add the time left if it can be estimated."""
        seconds = seconds_left(sweep) if sweep.remaining else None
        if seconds is None:
            return tally(sweep)
        return f"{tally(sweep)}, about {duration(min(seconds, self._time_budget))} left"

    @property
    def _time_budget(self) -> float:
        return math.inf if self._deadline is None else max(0, self._deadline - time.monotonic())


def _standing(trial: TrialRecord) -> tuple[str, int]:
    return "paused" if trial.paused else trial.state, trial.episodes


def sweep_plan(sweep: Sweep, time_budget: float) -> str:
    """Say what a launch is about to run, and how long that will take."""
    assert sweep.timings
    record, space = sweep.record, sweep.record.space
    new, begun = record.target - len(sweep.trials), sweep.count("unfinished")
    trials = counted(new, "new trial" if sweep.trials else "trial")
    for unit in ("images", "episodes"):
        if isinstance(budget := space.settings.get(unit), int) and budget:
            trials += f" of up to {budget:,} training {unit}"
            break
    parts = [f"Plan: {trials} at {record.size} px, on {counted(sweep.timings.workers, 'worker')}."]
    if begun:
        parts.append(f"{counted(begun, 'earlier trial')} may go on.")
    if space.pruning != "none" and record.target > sweep.timings.known:
        parts.append("Trials that fall behind stop early.")
    if (seconds := seconds_left(sweep)) is None:
        return " ".join([*parts, "Its time will be estimated from the first scores."])
    parts.append(f"That takes about {duration(seconds)}.")
    if seconds > time_budget:
        parts.append(f"The time budget stops it after {duration(time_budget)}.")
    elif seconds > _LONG_SECONDS:
        parts.append(_SHORTEN)
    return " ".join(parts)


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

"""A running sweep: one live table on a terminal, and plain lines when piped."""

import time
from itertools import zip_longest
from types import TracebackType
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from ..search.records import Sweep, TrialRecord
from .tables import best_line, settings_text, tally, trials_table


class SweepDisplay:
    """Call it with the sweep after each change."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._sweep: Sweep | None = None
        self._printed: dict[int, tuple[str, int]] = {}
        self._stage = ""  # of the work before the first trial
        self._start: tuple[float, int] | None = None  # when training began, and episodes by then
        self._live = Live(
            console=console, get_renderable=self.render, refresh_per_second=1, transient=True
        )

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._live.stop()

    def __call__(self, sweep: Sweep) -> None:
        if self._sweep is None:
            self._printed = {t.number: (t.state, t.episodes) for t in sweep.trials}
        elif self._start is None and _trained(sweep) > _trained(self._sweep):
            self._start = time.monotonic(), _trained(sweep)
        before, self._sweep = self._sweep, sweep
        if not self._console.is_terminal:
            # A record is replaced when it changes, so most of a long sweep is skipped at once.
            for trial, was in zip_longest(sweep.trials, before.trials if before else ()):
                if trial is was and trial.state != "unfinished":
                    continue
                is_news = self._printed.get(trial.number) != (trial.state, trial.episodes)
                if is_news and sweep.activity(trial) not in ("waiting", "unfinished"):
                    self._console.print(self._line(sweep, trial), soft_wrap=True)
                    self._printed[trial.number] = (trial.state, trial.episodes)

    def progress(self, stage: str, done: int, total: int) -> None:
        if not self._console.is_terminal and not self._stage.startswith(stage):
            self._console.print(f"{stage}: {total:,} to do")
        self._stage = f"{stage}: {done:,} of {total:,}" if done < total else ""

    def _line(self, sweep: Sweep, trial: TrialRecord) -> str:
        score = (
            f"{trial.episodes:,} episodes, validation {trial.score.brief}" if trial.score else ""
        )
        if trial.state == "unfinished":
            news = (
                score or f"started, {trial.method} {settings_text(sweep.searched(trial))}".strip()
            )
        else:
            detail = str(trial.reason).rstrip(".") if trial.state == "failed" else score
            news = f"{trial.state}, {detail}. {tally(sweep)}{self._time_left(sweep)}"
        return f"trial {trial.number}: {news}"

    def render(self) -> RenderableType:
        if (sweep := self._sweep) is None:
            return Text("Checking the space and the pack")
        if self._stage:
            return Text(self._stage)
        header = Text(f"{sweep.name}: {tally(sweep)}{self._time_left(sweep)}", "bold")
        if not sweep.driver or not sweep.trials:
            return header
        # Running trials first, then the best, then the latest; a row may wrap to two lines.
        best = sweep.best
        ranked = sorted(
            sweep.trials, key=lambda t: (t.number not in sweep.running, t is not best, -t.number)
        )
        shown = sorted(ranked[: max(3, (self._console.height - 6) // 2)], key=lambda t: t.number)
        return Group(header, trials_table(sweep, shown), Text(best_line(sweep) if best else ""))

    def _time_left(self, sweep: Sweep) -> str:
        if self._start is None or not sweep.remaining:
            return ""
        seconds, episodes = time.monotonic() - self._start[0], _trained(sweep) - self._start[1]
        if episodes <= 0 or seconds < 5:
            return ""
        return f", about {duration(episodes_left(sweep) * seconds / episodes)} left"


def _trained(sweep: Sweep) -> int:
    return sum(sweep.running.get(trial.number, trial.episodes) for trial in sweep.trials)


def episodes_left(sweep: Sweep) -> float:
    """Running trials are expected to finish, and new ones to be pruned as often as earlier ones."""
    budget = sum(trial.budget for trial in sweep.trials) / len(sweep.trials)
    used = [
        trial.episodes / trial.budget
        for trial in sweep.trials
        if trial.state != "unfinished" and not trial.is_default
    ]
    # One imagined trial stands in until there are real ones.
    prior = 0.5 if sweep.record.space.pruning == "asha" else 1.0
    share = (sum(used) + prior) / (len(used) + 1)
    unfinished = sum(
        trial.budget - sweep.running.get(trial.number, trial.episodes)
        for trial in sweep.trials
        if trial.state == "unfinished"
    )
    return unfinished + (sweep.record.target - len(sweep.trials)) * budget * share


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"

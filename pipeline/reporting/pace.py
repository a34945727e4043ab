"""Counts and times left, as plain lines for a log."""

import time

from ..data.progress import describe_count

PERIOD_SECONDS = 10.0  # before a stage's first line; later ones come more and more slowly
_LONGEST_PERIOD_SECONDS = 120.0


class Pace:
    """One stage's progress. Give it each count, and print the lines that it returns."""

    def __init__(self, stage: str, done: int) -> None:
        self._stage, self._first, self._began = stage, done, time.monotonic()
        self._due = self._began + PERIOD_SECONDS

    def line(self, done: int, total: int) -> str | None:
        """A total of 0 is one that is not known."""
        now = time.monotonic()
        if now < self._due or done <= self._first or done == total:
            return None
        spent = now - self._began
        self._due = now + min(max(PERIOD_SECONDS, spent / 4), _LONGEST_PERIOD_SECONDS)
        if not total:
            return f"{self._stage}: {done:,} so far"
        return describe_count(self._stage, done, total, done - self._first, spent)

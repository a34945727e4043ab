"""How long work reports its progress to whatever shows it."""

from collections.abc import Callable
from typing import NamedTuple

# Called with a stage's name, the items done and their total, which is 0 if it is not known.
ProgressCallback = Callable[[str, int, int], None]

# Stages that are usually brief, and may recur. They are shown only while they last.
ENCODING, SCORING, LABELLING = MINOR_STAGES = ("Encoding images", "Scoring episodes", "Labelling")


class Stage(NamedTuple):
    """A callback's arguments, for work that yields its progress."""

    name: str
    done: int
    total: int


def no_progress(stage: str, done: int, total: int) -> None:
    """Ignore progress, for callers that show none."""


def describe_count(stage: str, done: int, total: int, timed: int, seconds: float) -> str:
    """Describe a stage's count and the time left, given that `timed` items took `seconds`."""
    left = f", about {duration(seconds * (total - done) / timed)} left" if timed else ""
    return f"{stage}: {done:,} of {total:,}{left}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"

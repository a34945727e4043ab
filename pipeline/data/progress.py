"""Reporting the progress of long work, and mapping such work over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple, TypeVar

# Called with a stage's name, the items done and their total, which is 0 if it is not known.
ProgressCallback = Callable[[str, int, int], None]

# Stages that are usually brief, and may recur. They are shown only while they last.
MINOR_STAGES = ("Encoding images", "Scoring episodes", "Labelling", "Leaving examples out")
ENCODING, SCORING, LABELLING, LEAVING_OUT = MINOR_STAGES


Item = TypeVar("Item")
T = TypeVar("T")
_THREADS = min((os.cpu_count() or 1) + 2, 64)  # two more, to wait for the disk
_AHEAD = min(32 * _THREADS, 512)  # enough to keep them busy while a shard is written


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


def in_parallel(
    work: Callable[[Item], T],
    items: Sequence[Item],
    stage: str,
    progress: ProgressCallback,
    batch: int = 1,
) -> Iterator[T]:
    """Map `work` over items on threads, in order, with few results waiting at a time."""
    waiting: deque[Future[list[T]]] = deque()
    starts = range(0, len(items), batch)
    upcoming = (map(work, items[start : start + batch]) for start in starts)
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in starts:
            for job in islice(upcoming, _AHEAD - len(waiting)):
                waiting.append(pool.submit(list, job))
            results = waiting.popleft().result()
            progress(stage, start + len(results), len(items))
            yield from results

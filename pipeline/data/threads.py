"""Mapping file work over a pool of threads."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from .progress import ProgressCallback

Item = TypeVar("Item")
T = TypeVar("T")
_THREADS = min((os.cpu_count() or 1) + 2, 64)  # two more, to wait for the disk
_AHEAD = min(32 * _THREADS, 512)  # enough to keep them busy while a shard is written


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

"""The table of results, in Markdown."""

from dataclasses import dataclass
from typing import Self

from .measuring import Timing

_HEADERS = ("", "fewsweep", "Baseline", "Ratio", "Peak MB", "Target", "Met")


@dataclass(frozen=True)
class BenchmarkRow:
    name: str
    ours: str
    baseline: str = ""
    ratio: str = ""
    memory: str = ""
    target: str = ""
    met: bool | None = None
    failed: bool = False  # it went wrong, which a missed target has not

    @classmethod
    def failure(cls, name: str, reason: str) -> Self:
        return cls(name, f"FAILED: {reason}", met=False, failed=True)

    @classmethod
    def compared(cls, name: str, ours: Timing, baseline: Timing, count: int = 1) -> Self:
        """The times are for `count` episodes."""
        workers = f", {plural(baseline.workers, 'worker')}" if baseline.workers else ""
        return cls(
            name,
            duration(ours.seconds * count),
            duration(baseline.seconds * count) + workers,
            f"{baseline.seconds / ours.seconds:.1f}×",
            f"{megabytes(ours.peak)} / {megabytes(baseline.peak)}",
        )


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f}"


def markdown(rows: list[BenchmarkRow]) -> str:
    verdicts = {True: "yes", False: "**no**", None: ""}
    lines = [_HEADERS, ("---",) * len(_HEADERS)] + [
        (r.name, r.ours, r.baseline, r.ratio, r.memory, r.target, verdicts[r.met]) for r in rows
    ]
    return "\n".join(f"| {' | '.join(c.replace('|', '/') for c in line)} |" for line in lines)

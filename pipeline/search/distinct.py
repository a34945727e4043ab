"""Which points of a space make the same trial, so that no sweep runs one twice."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ...models.pretrained.names import is_pretrained
from ...models.settings import Value
from ...search_spaces.space import Point, Range, Space

if TYPE_CHECKING:
    from .records import TrialRecord

_ALIGNING = ("lrpabn", "pabn", "hybrid")
_RANGE_STEPS = 10_000  # that stand for all the values of a range


def idle_keys(params: Mapping[str, Value]) -> list[str]:
    """Name the settings that have no effect, because of what the others are."""
    idle = []
    if is_pretrained(params.get("encoder")) and not params.get("tune_blocks"):
        idle += ["augment", "tune_epochs", "tune_lr"]
    if params["method"] in _ALIGNING and params.get("alignment_loss") == "none":
        idle += ["alignment_weight", "alignment_scale", "alignment_update"]
    return idle


def identity(space: Space, method: str, point: Mapping[str, Value]) -> Hashable:
    """Return a value that two points share if they differ only in settings without effect."""
    idle = idle_keys({"method": method, **space.fixed(method), **point})
    return method, *(None if key in idle else point[key] for key in space.searched(method))


def distinct_points(
    space: Space, points: Iterable[tuple[str, Point]], tried: Iterable[Hashable] = ()
) -> Iterator[tuple[str, Point]]:
    """Yield the points that repeat neither an earlier one nor one of the identities in `tried`."""
    seen = set(tried)
    for method, point in points:
        if (own := identity(space, method, point)) not in seen:
            seen.add(own)
            yield method, point


def every_point(space: Space) -> Iterator[tuple[str, Point]]:
    """Yield each combination of the choices, method by method."""
    for method in space.methods:
        searched = space.searched(method)
        ranges = {k: d for k, d in searched.items() if isinstance(d, Range) and not d.is_whole}
        for point in _combinations({k: _values(d) for k, d in searched.items() if k not in ranges}):
            idle = idle_keys({"method": method, **space.fixed(method), **point})
            values = {k: [d.low] if k in idle else _values(d) for k, d in ranges.items()}
            yield from ((method, point | more) for more in _combinations(values))


def _combinations(values: Mapping[str, Sequence[Value]]) -> Iterator[Point]:
    return (dict(zip(values, each, strict=True)) for each in itertools.product(*values.values()))


def _values(domain: list[Value] | Range) -> Sequence[Value]:
    if not isinstance(domain, Range):
        return domain
    low, high = domain.low, domain.high
    if domain.is_whole:
        return range(int(low), int(min(high, low + _RANGE_STEPS)) + 1)
    return [low + (high - low) * step / _RANGE_STEPS for step in range(_RANGE_STEPS)]


def reachable_trials(space: Space, trials: Sequence["TrialRecord"], wanted: int) -> int:
    """Count the trials that a sweep can have in all: `wanted`, unless its points run out."""
    tried = (identity(space, trial.method, trial.params) for trial in trials)
    untried = distinct_points(space, every_point(space), tried)
    return len(trials) + sum(1 for _ in itertools.islice(untried, max(0, wanted - len(trials))))

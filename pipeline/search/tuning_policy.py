"""All that the search knows of fine-tuning an encoder, which costs as much as many heads do.

Most drawn trials reuse an earlier trial's fine-tuning, which is stored. Now and then one tries a
new fine-tuning instead. The last trials try none, and wait until all are known.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

from ...models.settings import Value
from ...search_spaces.space import Range, Space, extremes, nearest

if TYPE_CHECKING:
    from .records import TrialRecord

_NEW_TUNING_EVERY = 4  # drawn trials
_LAST_SHARE = 1 / 3  # of a sweep's trials


def fine_tuned_depths(space: Space) -> tuple[int, ...]:
    """Return the numbers of blocks that a space lists for fine-tuning, the fewest first."""
    domains = (space.domains(method).get("tune_blocks", 0) for method in space.methods)
    listed = (each for d in domains if not isinstance(d, Range) for each in extremes(d))
    return tuple(sorted({each for each in listed if isinstance(each, int) and each}))


def fine_tuned_blocks(params: Mapping[str, Value]) -> Value:
    """Return the blocks that these settings fine-tune: a number, which may be 0, or `all`."""
    return params.get("tune_blocks", 0)


def nearest_start(key: str, domain: list[Value] | Range, wanted: Value) -> Value:
    """Return the nearest value for a listed point. One that fine-tunes still does, if it can."""
    if key == "tune_blocks" and wanted and isinstance(domain, list) and wanted not in domain:
        numbers: list[Value] = [each for each in domain if each and each != "all"]
        domain = numbers or [each for each in domain if each] or domain
    return nearest(domain, wanted)


def searched_tuning_keys(space: Space) -> set[str]:
    """Name the searched keys on which a fine-tuning depends, if the space has one."""
    tuning = (m for m in space.methods if any(extremes(space.domains(m).get("tune_blocks", 0))))
    return {key for method in tuning for key in space.searched(method) if key in _keys()}


def tuning_of(params: Mapping[str, Value], keys: Iterable[str] = ()) -> tuple[Value | None, ...]:
    """Return what trials have in common if they share a fine-tuning. It is empty without one.

    Within one space, it is enough to give the searched `keys`.
    """
    return tuple(map(params.get, keys or _keys())) if fine_tuned_blocks(params) else ()


def tuning_turns(known: int, target: int) -> range:
    """List the trials that try a new fine-tuning, in a sweep that begins with `known` points."""
    return range(known + _NEW_TUNING_EVERY - 1, _first_late(target), _NEW_TUNING_EVERY)


def must_wait(trials: Sequence["TrialRecord"], target: int) -> bool:
    """Say whether the last trials must wait for a fine-tuning that may turn out to be the best."""
    known = {tuning_of(t.params) for t in trials if t.history or t.state != "unfinished"}
    return len(trials) >= _first_late(target) and any(
        fine_tuned_blocks(trial.params) and tuning_of(trial.params) not in known for trial in trials
    )


def _first_late(target: int) -> int:
    return target - int(target * _LAST_SHARE)


@cache
def _keys() -> tuple[str, ...]:
    from ..training.phases.tuning import TUNING_KEYS  # which loads PyTorch, as `status` must not

    return "encoder", *TUNING_KEYS

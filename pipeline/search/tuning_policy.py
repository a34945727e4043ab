"""All that the search knows of fine-tuning an encoder, which costs as much as many heads do.

Most drawn trials reuse the best trial's fine-tuning, which is stored, and search the other keys. A
few take the other keys from the best trial, and try a fine-tuning next to its own. The last trials
all reuse the best.
"""

from collections.abc import Collection, Mapping
from functools import cache
from typing import TYPE_CHECKING

from ...models.pretrained.names import is_pretrained
from ...models.settings import Value
from ...search_spaces.space import Point, Range, Space, extremes, nearest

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


def fine_tuning_epochs(params: Mapping[str, Value]) -> int:
    """Return the epochs for which these settings fine-tune their encoder, which may be 0."""
    return int(params["tune_epochs"]) if params["tune_blocks"] else 0


def idle_keys(params: Mapping[str, Value]) -> tuple[str, ...]:
    """Name the settings that have no effect because the trial's pretrained encoder is frozen."""
    is_frozen = is_pretrained(params.get("encoder")) and not params.get("tune_blocks")
    return ("augment", "tune_epochs", "tune_lr") if is_frozen else ()


def nearest_start(key: str, domain: list[Value] | Range, wanted: Value) -> Value:
    """Return the nearest value for a listed point. One that fine-tunes still does, if it can."""
    if key == "tune_blocks" and wanted and isinstance(domain, list) and wanted not in domain:
        numbers: list[Value] = [each for each in domain if each and each != "all"]
        domain = numbers or [each for each in domain if each] or domain
    return nearest(domain, wanted)


def searches_tuning(space: Space) -> bool:
    """Say whether TPE searches a fine-tuning. A grid or a random search draws as it was asked."""
    return space.sampler == "tpe" and any(
        any(extremes(space.domains(method).get("tune_blocks", 0)))
        and _keys() & space.searched(method).keys()
        for method in space.methods
    )


def taken_from_best(
    space: Space, trials: Collection["TrialRecord"], drawn: int, target: int
) -> list[Point]:
    """List the choices of settings that the next trial may take instead of drawing them.

    `drawn` trials were drawn before it, and the sweep is to have `target` in all.
    """
    complete = (trial for trial in trials if trial.state == "complete")
    if (best := max(complete, key=lambda trial: trial.val_accuracy or 0, default=None)) is None:
        return [{}]
    is_due = drawn % _NEW_TUNING_EVERY == _NEW_TUNING_EVERY - 1 and not _is_late(trials, target)
    if not is_due or not (untried := _untried_tunings(space, best, trials)):
        return [_tuning(best)]
    rest = {key: value for key, value in best.params.items() if key not in _keys()}
    return [rest | tuning for tuning in untried]


def _untried_tunings(
    space: Space, best: "TrialRecord", trials: Collection["TrialRecord"]
) -> list[Point]:
    """List the best fine-tuning with one key changed. A range's key is left for the sampler."""
    searched = {key: d for key, d in space.searched(best.method).items() if key in _keys()}
    own, found = {key: best.params[key] for key in searched}, []
    for key, domain in searched.items():
        if isinstance(domain, Range):
            found.append({other: value for other, value in own.items() if other != key})
        else:
            changed = (own | {key: choice} for choice in domain)
            found += [c for c in changed if not any(c.items() <= t.params.items() for t in trials)]
    is_fixed = "tune_blocks" not in searched
    return [each for each in found if is_fixed or each.get("tune_blocks") != 0]


def must_wait(trials: Collection["TrialRecord"], target: int) -> bool:
    """Say whether the last trials must wait for a fine-tuning that may turn out to be the best."""
    ended = [_tuning(trial) for trial in trials if trial.state != "unfinished"]
    return _is_late(trials, target) and any(
        trial.params.get("tune_blocks") and _tuning(trial) not in ended for trial in trials
    )


def _is_late(trials: Collection["TrialRecord"], target: int) -> bool:
    return len(trials) >= target * (1 - _LAST_SHARE)


def _tuning(trial: "TrialRecord") -> dict[str, Value]:
    return {key: value for key, value in trial.params.items() if key in _keys()}


@cache
def _keys() -> set[str]:
    from ..training.phases.tuning import TUNING_KEYS  # which loads PyTorch, as `status` must not

    return {"encoder", *TUNING_KEYS}

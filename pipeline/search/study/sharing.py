"""Spending trials well when some must tune an encoder, which costs as much as many heads do.

Most drawn trials take the best trial's tuning, which is stored, and search the rest. A few take
the rest from the best trial, and try a tuning next to its own. The last all take the best.
"""

from collections.abc import Collection

import numpy as np

from ....models.settings import Value
from ....search_spaces.space import Range, Space, extremes
from ...training.settings import TUNING_KEYS
from .records import TrialRecord

_KEYS = {"encoder", *TUNING_KEYS}
_NEW_TUNING_EVERY = 4  # drawn trials
_LAST_SHARE = 1 / 3  # of a sweep's trials


def searches_tuning(space: Space) -> bool:
    """With TPE. A grid or a random search draws as it was asked to."""
    return space.sampler == "tpe" and any(
        any(extremes(space.domains(method).get("tune_blocks", 0)))
        and _KEYS & space.searched(method).keys()
        for method in space.methods
    )


def taken_from_best(
    space: Space, trials: Collection[TrialRecord], drawn: int, target: int, seed: int
) -> dict[str, Value]:
    """The settings that the next trial does not draw. `drawn` trials were drawn before it."""
    complete = (trial for trial in trials if trial.state == "complete")
    if (best := max(complete, key=lambda trial: trial.val_accuracy or 0, default=None)) is None:
        return {}
    is_due = drawn % _NEW_TUNING_EVERY == _NEW_TUNING_EVERY - 1 and not _is_late(trials, target)
    if not is_due or not (untried := _untried_tunings(space, best, trials)):
        return _tuning(best)
    rest = {key: value for key, value in best.params.items() if key not in _KEYS}
    return rest | untried[np.random.default_rng(seed).integers(len(untried))]


def _untried_tunings(
    space: Space, best: TrialRecord, trials: Collection[TrialRecord]
) -> list[dict[str, Value]]:
    """The best one, each with one key changed. A range's key is left out, for the sampler."""
    searched = {key: d for key, d in space.searched(best.method).items() if key in _KEYS}
    own, found = {key: best.params[key] for key in searched}, []
    for key, domain in searched.items():
        if isinstance(domain, Range):
            found.append({other: value for other, value in own.items() if other != key})
        else:
            changed = (own | {key: choice} for choice in domain)
            found += [c for c in changed if not any(c.items() <= t.params.items() for t in trials)]
    is_fixed = "tune_blocks" not in searched
    return [each for each in found if is_fixed or each.get("tune_blocks") != 0]


def must_wait(trials: Collection[TrialRecord], target: int) -> bool:
    """Whether the last trials have to wait for a tuning, which may turn out to be the best."""
    ended = [_tuning(trial) for trial in trials if trial.state != "unfinished"]
    return _is_late(trials, target) and any(
        trial.params.get("tune_blocks") and _tuning(trial) not in ended for trial in trials
    )


def _is_late(trials: Collection[TrialRecord], target: int) -> bool:
    return len(trials) >= target * (1 - _LAST_SHARE)


def _tuning(trial: TrialRecord) -> dict[str, Value]:
    return {key: value for key, value in trial.params.items() if key in _KEYS}

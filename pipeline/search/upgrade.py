"""Bringing a sweep of an older format up to date, so that it can be resumed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ...models.errors import Damaged
from ...models.pretrained.identity import PretrainedIdentity
from ...models.settings import Value
from ...search_spaces.space import Space
from ..data.storage import explain_storage_errors
from ..training.checkpointer import stored_card
from ..training.config import SHARED_KEYS
from ..workspace import Workspace, trial_path
from .lookup import SweepLocation
from .points import method_defaults
from .records import Sweep, TrialRecord

ANY_PRESET = "?"  # a space's `preset`, if the sweep did not record whether it had one


def upgrade_sweep(workspace: Workspace, sweep: Sweep) -> Sweep:
    """Take a sweep from format 1 to format 2. One of format 2 is returned as it is."""
    record, space = sweep.record, sweep.record.space
    if record.version >= 2:
        return sweep
    # Format 1 did not record its command. Any value that it fixes may have come from `--set`, but
    # the presets' budgets have changed. The grid presets have not.
    fixed = {key for method in space.methods for key in space.fixed(method)}
    recorded = {
        "preset": None if space.sampler == "grid" else ANY_PRESET,
        "set_keys": ("method", *sorted(fixed - {"episodes", "images"})),
        "encoders": sweep_encoders(workspace, sweep),
    }
    defaults = record.defaults or {m: _defaults(space, m, sweep.trials) for m in space.methods}
    changes = {"version": 2, "space": space.model_copy(update=recorded), "defaults": defaults}
    return replace(sweep, record=record.model_copy(update=changes))


def sweep_encoders(workspace: Workspace, sweep: Sweep) -> tuple[PretrainedIdentity, ...]:
    """Return a sweep's pretrained encoders, which format 1 may have only in its checkpoints."""
    found = {encoder.name: encoder for encoder in sweep.record.space.encoders}
    for trial in (sweep.trials[number] for number in sorted(sweep.checkpointed)):
        if trial.pretrained and trial.pretrained not in found:
            folder = SweepLocation.of_sweep(workspace, sweep).folder / trial_path(trial.number)
            with explain_storage_errors(folder), suppress(Damaged):
                if (card := stored_card(folder)) and card.pretrained:
                    found[card.pretrained.name] = card.pretrained
    return tuple(found.values())


def _defaults(space: Space, method: str, trials: Sequence[TrialRecord]) -> dict[str, Value]:
    """Recover a method's defaults from the trials of a sweep that did not store them."""
    today = method_defaults(space, method)
    if own := next((trial for trial in trials if trial.method == method), None):
        return {key: own.params.get(key, value) for key, value in today.items()}
    # This method has no trial yet, so it takes the shared keys from another method's.
    for key, theirs in method_defaults(space, trials[0].method).items():
        if key in SHARED_KEYS and today.get(key) == theirs:
            today[key] = trials[0].params.get(key, theirs)
    return today

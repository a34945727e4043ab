"""Recovering from a sweep's trials what format 1 did not record, and no JSON step can supply."""

from collections.abc import Sequence
from contextlib import suppress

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
from .records import Sweep, SweepRecord, TrialRecord


def completed_record(workspace: Workspace, sweep: Sweep) -> SweepRecord:
    """Return a sweep's record, with any encoders and defaults that only its trials show."""
    record, space = sweep.record, sweep.record.space
    defaults = record.defaults or {m: _defaults(space, m, sweep.trials) for m in space.methods}
    space = space.model_copy(update={"encoders": sweep_encoders(workspace, sweep)})
    return record.model_copy(update={"space": space, "defaults": defaults})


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

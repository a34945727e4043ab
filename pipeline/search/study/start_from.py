"""Beginning a sweep at another sweep's best trials or a user's points, and saying what differs."""

import logging

from ....models.errors import InputError, listing
from ....models.settings import Value
from ....search_spaces.points import known_points, start_points, trial_config
from ....search_spaces.space import Space
from ...training.config import known_settings
from ...training.settings import SHARED_KEYS, Recipe
from .records import Sweep

log = logging.getLogger(__name__)

# These suit one data set or deadline, and are expected to differ.
_OWN_KEYS = {"images", "episodes", "eval_every", "lr_halve_every", "seed"}
_OWN_KEYS |= SHARED_KEYS.keys() - Recipe.model_fields.keys()


def starting_from(space: Space, other: Sweep) -> Space:
    """The other's best trial of each method goes before the space's own listed points."""
    if space.sampler == "grid":
        raise InputError("A grid runs all of its points, so it cannot start from another sweep.")
    if not other.best:
        raise InputError(f"The sweep {other.name!r} has no complete trial to start from.")
    leaders = [trial for trial in other.best_by_method if trial.method in space.methods]
    if not leaders:
        theirs = listing(dict.fromkeys(trial.method for trial in other.ranking))
        raise InputError(
            f"The sweep {other.name!r} has complete trials of {theirs}, and this space has "
            f"{listing(space.methods)}. Start from a sweep that shares a method with it."
        )
    for trial in leaders:
        settings = {key: value for key, value in trial.params.items() if key not in _OWN_KEYS}
        _note_changes(space, settings, f"Trial {trial.number} of {other.name!r}")
    start = [*(trial.params for trial in leaders), *space.start]
    return space.model_copy(update={"start": start, "started_from": other.name})


def note_own_points(space: Space, begun: Sweep | None) -> None:
    """Say which of the points that a user listed will not run as they were written."""
    for point in space.start:
        subject = f"A point under `start` for {point['method']}"
        if point["method"] not in space.methods:
            log.warning("%s is left out, since this sweep does not search that method.", subject)
        elif begun is None:
            _note_changes(space, point, subject)
        elif point not in begun.record.space.start:
            message = "%s is left out, since %r began without it. To try it, give a new --name."
            log.warning(message, subject, begun.name)


def note_too_few_trials(space: Space, trials: int) -> None:
    needed = len(known_points(space))
    if needed > max(trials, len(space.methods)):
        log.warning(
            "The defaults and the points to start from need --trials %d to all run.", needed
        )


def _note_changes(space: Space, wanted: dict[str, Value], subject: str) -> None:
    # Only the first, since one that names its encoder is the same on each of a list.
    method, point = start_points(space.model_copy(update={"start": [wanted]}))[0]
    config = trial_config(space, method, point)
    here = config.flat()
    changes = [
        f"{key}={_text(here[key])} instead of {_text(value)}"
        for key, value in known_settings(type(config.method), wanted).items()
        if here[key] != value
    ]
    if changes:
        log.warning(
            "%s cannot run here as it is, so it is tried with %s.", subject, listing(changes)
        )


def _text(value: Value) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)

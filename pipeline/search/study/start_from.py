"""Beginning a sweep at another sweep's best trials."""

import logging

from ....models.errors import InputError, listing
from ....search_spaces.points import start_points, trial_config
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
        # Only the first, since one that names its encoder is the same on each of a list.
        method, point = start_points(space.model_copy(update={"start": [trial.params]}))[0]
        config = trial_config(space, method, point)
        here, there = config.flat(), known_settings(type(config.method), trial.params)
        changes = [
            f"{key}={here[key]} for {value}"
            for key, value in there.items()
            if key not in _OWN_KEYS and here[key] != value
        ]
        if changes:
            message = "Trial %d of %r is outside this space, so it is tried with %s."
            log.warning(message, trial.number, other.name, listing(changes))
    start = [*(trial.params for trial in leaders), *space.start]
    return space.model_copy(update={"start": start, "started_from": other.name})

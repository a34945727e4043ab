"""A sweep's own copy of the defaults, so that a later release's never mix with them."""

from collections.abc import Sequence

from ....models.registry import stored_method
from ....models.settings import Value
from ....search_spaces.points import edge_points, trial_config
from ....search_spaces.space import Space
from ...training.config import known_settings
from ...training.settings import SHARED_KEYS
from .records import Defaults, TrialRecord


def resolve_defaults(space: Space, trials: Sequence[TrialRecord] = ()) -> Defaults:
    """For each method, the value of each key that the space leaves out.

    A key that follows a searched one, as `eval_every` follows `episodes`, has no one value and is
    not listed. `trials` are those of a sweep that stored no defaults: their values come first.
    """
    return {method: _method_defaults(space, method, trials) for method in space.methods}


def _method_defaults(space: Space, method: str, trials: Sequence[TrialRecord]) -> dict[str, Value]:
    today = _constant_defaults(space, method)
    if own := next((trial for trial in trials if trial.method == method), None):
        return {key: own.params.get(key, value) for key, value in today.items()}
    if trials:
        # This method has no trial yet, so take the shared keys from another method's.
        trial = trials[0]
        for key, theirs in _constant_defaults(space, trial.method).items():
            if key in SHARED_KEYS and today.get(key) == theirs:
                today[key] = trial.params.get(key, theirs)
    return today


def _constant_defaults(space: Space, method: str) -> dict[str, Value]:
    first, *others = (trial_config(space, method, p).identity() for p in edge_points(space, method))
    given = {"method", *space.domains(method)}
    if any(each["images"] for each in (first, *others)):
        given.add("episodes")
    return {
        key: value
        for key, value in first.items()
        if key not in given and all(other[key] == value for other in others)
    }


def with_defaults(space: Space, defaults: Defaults) -> Space:
    """The space that trials are drawn from, in which the sweep's defaults are fixed values."""
    methods = {
        name: known_settings(stored_method(name, space.code.get(name)), defaults[name]) | domains
        for name, domains in space.methods.items()
    }
    return space.model_copy(update={"methods": methods})

"""A sweep's specification, and whether a stored sweep can resume with it."""

from dataclasses import dataclass

from ....models.errors import InputError
from ....search_spaces.points import trial_config
from ....search_spaces.space import Space
from ...training.settings import Runtime
from .defaults import resolve_defaults, with_defaults
from .records import Defaults, Sweep


@dataclass(frozen=True)
class SweepSpec:
    """A resolved request: its space has been read, and its pack found."""

    name: str
    space: Space
    pack: str  # a path or a URI
    pack_digest: str
    trials: int
    storage: str | None = None
    keep: int | None = None
    comparison: str | None = None


def space_to_resume(sweep: Sweep, spec: SweepSpec) -> tuple[Space, Defaults]:
    """The space and the defaults that a sweep goes on with. It refuses a spec that differs."""
    stored, space = sweep.record, spec.space
    for former in space.former:
        if _entries(former) == _entries(stored.space):
            space = former.model_copy(update={"encoders": space.encoders})
    # Its planned trials are known by their numbers, so they stay as they were.
    space = space.model_copy(
        update={"start": stored.space.start, "started_from": stored.space.started_from}
    )
    if stored.pack_digest != spec.pack_digest:
        raise InputError(
            f"The sweep {spec.name!r} ran on another pack ({stored.pack}, digest "
            f"{stored.pack_digest[:12]}). Use that pack to resume it, or give a new --name."
        )
    _require_same_space(spec.name, stored.space, space)
    defaults = stored.defaults or resolve_defaults(space, sweep.trials)
    _require_same_trials(sweep, with_defaults(space, defaults))
    return space, defaults


def _require_same_space(name: str, stored: Space, wanted: Space) -> None:
    was, now = _entries(stored), _entries(wanted)
    for key in [*was, *now]:
        if was.get(key) != now.get(key):
            raise InputError(
                f"The sweep {name!r} ran on another space: {key} was {was.get(key, 'not set')} and "
                f"is now {now.get(key, 'not set')}. Repeat its space and --set options to resume "
                "it, or give a new --name."
            )
    for method in stored.methods:
        if stored.code.get(method) != wanted.code.get(method):
            raise InputError(
                f"The sweep {name!r} ran other code for {method}, so its trials would not compare "
                "with new ones. Restore the method's file to resume it, or give a new --name."
            )


def _require_same_trials(sweep: Sweep, space: Space) -> None:
    """Refuse if a stored trial would now get other settings.

    Stored defaults prevent that, except for keys that are derived from a searched one.
    """
    for trial in sweep.trials:
        drawn = {key: trial.params[key] for key in space.searched(trial.method)}
        for key, value in trial_config(space, trial.method, drawn).identity().items():
            if trial.params.get(key, value) != value:
                raise InputError(
                    f"Trial {trial.number} of {sweep.name!r} ran with {key}={trial.params[key]}, "
                    f"and this fewsweep would give it {value}. Resume the sweep with the release "
                    "that began it, or give a new --name."
                )


def _entries(space: Space) -> dict[str, object]:
    """All that identifies a space. How its trials are run does not, unless that is searched."""
    fields = space.model_dump()
    sections = {"": fields["settings"]} | {f"{m}'s ": own for m, own in fields["methods"].items()}
    domains = {
        prefix + key: domain
        for prefix, section in sections.items()
        for key, domain in section.items()
        if key not in Runtime.model_fields or isinstance(domain, list)
    }
    top = {"sampler": space.sampler, "pruning": space.pruning, "method": list(space.methods)}
    return top | domains

"""Reading a request's space, pack and first points, or taking them from the sweep it resumes."""

import logging
from dataclasses import replace
from difflib import get_close_matches

from ...models.errors import InputError, listing
from ...models.settings import Value
from ...search_spaces.reader import read_space
from ...search_spaces.space import Space
from ..data.pack import Pack
from ..data.storage import LocalFolder, open_folder
from ..data.transfer import open_pack
from ..training.config import SHARED_KEYS, known_settings
from ..training.phases import Recipe
from ..training.settings import Runtime
from ..workspace import DEFAULT_TRIALS, Workspace
from .lookup import find_sweep, read_sweep
from .points import fit_preset, known_points, require_enough_for_space, start_points, trial_config
from .records import Sweep, SweepRequest, SweepSpec
from .retrieval import sweep_pack

log = logging.getLogger(__name__)

# These suit one data set or deadline, and are expected to differ.
_OWN_KEYS = {"images", "episodes", "eval_every", "lr_halve_every", "seed"}
_OWN_KEYS |= SHARED_KEYS.keys() - Recipe.model_fields.keys()


def resolve_request(workspace: Workspace, request: SweepRequest) -> tuple[SweepSpec, Pack]:
    """Read a request's space and open its pack, and fill in what the request leaves out."""
    if workspace.comparison(request.name).is_file():
        raise InputError(f"{request.name!r} is a comparison here. Give the sweep another --name.")
    stored = find_sweep(workspace, request.name, request.storage)
    space, default_trials = _space(workspace, request, stored)
    location, pack = _pack(workspace, request, stored)
    begun = stored if stored and stored.trials else None
    if begun and begun.record.pack_digest == pack.manifest.digest:
        if pack.manifest.grouping and not begun.record.grouping:
            log.warning("The sweep began without groups, and goes on so. `promote` will use them.")
        pack = pack.grouped_as(begun.record.grouping)
    if space.is_own_file:
        _note_own_points(space, begun)
    if not begun:
        has_test = pack.manifest.splits["test"].classes  # a pack with none was meant to be so
        require_enough_for_space(space, pack, ["val", "test"] if has_test else ["val"])
    space = _with_start(workspace, request, begun, fit_preset(space, pack))
    trials, digest = request.trials or default_trials, pack.manifest.digest
    if (request.start_from or space.is_own_file) and not begun:
        _note_too_few_trials(space, trials)
    spec = SweepSpec(request.name, space, location, digest, trials, request.storage, request.keep)
    return replace(spec, grouping=pack.manifest.grouping, size=pack.manifest.size), pack


def _space(workspace: Workspace, request: SweepRequest, stored: Sweep | None) -> tuple[Space, int]:
    """Return the space to search, and its number of trials if the request gives none."""
    if request.space is not None:
        given = request.space
        space = given if isinstance(given, Space) else read_space(given, request.settings)
        usual = space.grid_size() if space.sampler == "grid" else DEFAULT_TRIALS
        return space, space.trials or usual
    # A near miss counts as a runtime key, so that `coerce` suggests its spelling.
    others = [
        key
        for key in request.settings
        if not get_close_matches(key, Runtime.model_fields, cutoff=0.8)
    ]
    if stored is None or others:
        raise InputError(
            f"Give a SPACE, such as joint. It can be left out only to resume {request.name!r} "
            f"from {request.storage or workspace.root}, with no --set but "
            f"{listing(Runtime.model_fields)}."
        )
    runtime = {key: Runtime.coerce(key, value) for key, value in request.settings.items()}
    return stored.record.space.with_fixed(runtime), stored.record.target


def _with_start(
    workspace: Workspace, request: SweepRequest, begun: Sweep | None, space: Space
) -> Space:
    """Apply `--start-from`. The other sweep is read only once, so it may later change or go."""
    if (name := request.start_from) is None:
        return space
    if begun:
        if name != begun.record.space.started_from:
            raise InputError(
                f"The sweep {request.name!r} has begun, and not from {name!r}. Leave out "
                "--start-from to resume it, or give a new --name."
            )
        return space
    is_here = workspace.study(name).is_file()
    return _starting_from(space, read_sweep(workspace, name, None if is_here else request.storage))


def _pack(workspace: Workspace, request: SweepRequest, stored: Sweep | None) -> tuple[str, Pack]:
    if request.pack is None:
        if stored is None:
            raise InputError("Give --pack: a folder that `fewsweep pack` wrote, or an S3 URI.")
        return sweep_pack(workspace, stored)
    folder = open_folder(request.pack)
    is_gone = isinstance(folder, LocalFolder) and not folder.path.exists()
    if is_gone and stored and stored.trials and stored.record.storage:
        location, pack = sweep_pack(workspace, stored)
        log.warning("%s is not here, so the sweep's pack is taken from %s.", request.pack, location)
        return location, pack
    return str(folder), open_pack(request.pack, workspace.cache, request.pack_digest)


def _starting_from(space: Space, other: Sweep) -> Space:
    """Put the other sweep's best trial of each method before the space's own listed points."""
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


def _note_own_points(space: Space, begun: Sweep | None) -> None:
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


def _note_too_few_trials(space: Space, trials: int) -> None:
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

"""Reading a request's space and pack, or taking them from the sweep that it resumes."""

import logging
from difflib import get_close_matches

from ...models.errors import InputError, listing
from ...search_spaces.reader import read_space
from ...search_spaces.space import Space
from ..data.pack import Pack
from ..data.storage import LocalFolder, open_folder
from ..data.transfer import open_pack
from ..training.settings import Runtime
from ..workspace import DEFAULT_TRIALS, Workspace
from .preset_fit import fit_preset
from .request import SweepRequest
from .storage.lookup import find_sweep, read_sweep
from .storage.retrieval import sweep_pack
from .study.records import Sweep
from .study.spec import SweepSpec
from .study.start_from import note_own_points, note_too_few_trials, starting_from

log = logging.getLogger(__name__)


def resolve_request(workspace: Workspace, request: SweepRequest) -> tuple[SweepSpec, Pack]:
    if workspace.comparison(request.name).is_file():
        raise InputError(f"{request.name!r} is a comparison here. Give the sweep another --name.")
    stored = find_sweep(workspace, request.name, request.storage)
    space, default_trials = _space(workspace, request, stored)
    location, pack = _pack(workspace, request, stored)
    begun = stored if stored and stored.trials else None
    if space.is_own_file:
        note_own_points(space, begun)
    space = _with_start(workspace, request, begun, fit_preset(space, pack))
    trials, digest = request.trials or default_trials, pack.manifest.digest
    if (request.start_from or space.is_own_file) and not begun:
        note_too_few_trials(space, trials)
    spec = SweepSpec(request.name, space, location, digest, trials, request.storage, request.keep)
    return spec, pack


def _space(workspace: Workspace, request: SweepRequest, stored: Sweep | None) -> tuple[Space, int]:
    """The space to search, and its number of trials if the request gives none."""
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
    """The other sweep is read once, so it may change or go before this one is resumed."""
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
    return starting_from(space, read_sweep(workspace, name, None if is_here else request.storage))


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

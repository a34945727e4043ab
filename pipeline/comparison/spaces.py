"""The space of each cell: one recipe for all methods, and each one's own keys."""

import logging
from functools import cache
from importlib.resources import files
from typing import Any

from ...models.errors import InputError, listing
from ...models.methods.base import Method
from ...models.network import checked_network
from ...models.paper_rows import ROWS
from ...models.pretrained.names import is_pretrained
from ...models.registry import find_method
from ...search_spaces.documents import load_document
from ...search_spaces.points import trial_config
from ...search_spaces.reader import ADAPTABLE, method_section, parse_space
from ...search_spaces.space import Space
from ..data.pack import Pack
from ..search.preset_fit import fit_preset
from ..training.config import group_of, has_setting
from .file import ComparisonFile

log = logging.getLogger(__name__)


@cache
def _recipe() -> dict[str, Any]:
    path = files("fewsweep.search_spaces") / "comparison" / "recipe.yaml"
    return load_document(path.read_bytes())


def check_keys(file: ComparisonFile) -> None:
    """Refuse what would tune the methods unequally, and name a user's unsearched keys."""
    methods = [method for method, _ in file.methods.values()]
    for key in file.settings:
        if not any(has_setting(method, key) for method in methods):
            try:
                group_of(key, methods[0])
            except InputError as error:
                raise InputError(str(error).replace("set method=", "list ")) from None
    for reference, (method, own) in file.methods.items():
        if clash := _recipe()["settings"].keys() & method.model_fields:
            raise InputError(
                f"{method.name} has its own {listing(sorted(clash))}, so it cannot share the "
                "others' recipe. Rename that setting."
            )
        for key in own:
            if key == "method" or group_of(key, method) is not method:
                raise InputError(
                    f"{key} is under {reference}, but must be the same for all methods. Put it "
                    "under `settings`."
                )
        idle = [k for k in method.model_fields if k not in {"encoder", *own, *file.settings}]
        if method.method_code and idle:
            message = "%s keeps its default %s. To search it, give it values under `%s:`."
            log.warning(message, method.name, listing(idle), reference)


def cell_space(file: ComparisonFile, reference: str, pack: Pack, shot: int) -> Space:
    method, own = file.methods[reference]
    recipe = _recipe()
    usual = method_section(method, {find_method(n): keys for n, keys in recipe["methods"].items()})
    given = {k: v for k, v in file.settings.items() if has_setting(method, k)} | own
    given["shot"] = shot
    document = {
        "pruning": recipe["pruning"] if file.pruning is None else file.pruning,
        "settings": recipe["settings"],
        "methods": {reference: usual},
        "start": [recipe["start"]],
    }
    space = parse_space(document, given, file.folder)
    if "encoder" not in given and _suits(space, method, recipe["start"]["encoder"], pack):
        given["encoder"] = [method.model_fields["encoder"].default, recipe["start"]["encoder"]]
        space = parse_space(document, given, file.folder)
    adaptable = tuple(key for key in ADAPTABLE if key not in given)
    return fit_preset(space.model_copy(update={"adaptable": adaptable}), pack)


def _suits(space: Space, method: type[Method], encoder: str, pack: Pack) -> bool:
    """Whether the method can also be tried on the encoder that all are offered."""
    builds_its_own = method.method_code and method.build_encoder is not Method.build_encoder
    # NDPNet's rows are ablations of its encoder, and some others name theirs.
    row = None if method.method_code else ROWS.get(method.name)
    is_defined = row and (row.method == "ndpnet" or "encoder" in row.settings)
    if builds_its_own or is_defined or is_pretrained(method.model_fields["encoder"].default):
        return False
    try:
        config = trial_config(space, method.name, {"encoder": encoder})
        checked_network(config.method, pack.manifest.size, config.task.usual_way)
    except InputError:
        return False
    return True

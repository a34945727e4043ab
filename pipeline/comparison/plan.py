"""From either kind of file to what a comparison will run: its packs, and each cell's space."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from ...models import VERSION
from ...models.errors import InputError, listing
from ...models.methods.base import Method
from ...models.network import checked_network
from ...models.pretrained.names import is_pretrained
from ...models.probes import builds_own_encoder
from ...models.registry import METHODS, ROWS, find_method
from ...search_spaces.reader import ADAPTABLE, method_section, parse_space
from ...search_spaces.space import Space
from ...search_spaces.spellings import load_document
from ..data.names import Split, folded
from ..data.pack import Pack, file_checksums
from ..data.storage import open_folder
from ..data.transfer import open_pack
from ..search.node import installed_versions
from ..search.points import fit_preset, trial_config
from ..training.config import group_of, has_setting
from ..training.earlier_encoder import load_earlier_encoder
from .file import ComparisonFile, ListedMethod, read_comparison_file
from .records import Cell, Design, PackEntry
from .stored import is_repeat_file, pack_places, read_repeat_file

log = logging.getLogger(__name__)

_MET: tuple[Split, ...] = ("train", "val")


@dataclass(frozen=True)
class Plan:
    design: Design
    packs: dict[str, Pack]
    spaces: dict[str, Space]  # by the cells' keys. A repeat has none.

    def keep_groups(self, begun: Design) -> None:
        """See each pack with the groups that a comparison began with, so that its cells compare."""
        groupings = {entry.digest: entry.grouping for entry in begun.packs.values()}
        for name, entry in self.design.packs.items():
            entry.grouping = groupings.get(entry.digest, entry.grouping)
            self.packs[name] = self.packs[name].grouped_as(entry.grouping)


def read_plan(path: Path, cache: Path) -> Plan:
    """Read a comparison's file or a repeat file, and open and check its packs."""
    try:
        plan = _repeat(path, cache) if is_repeat_file(path) else _search(path, cache)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    except InputError as error:
        raise InputError(f"Comparison {path}: {error}") from None
    _require_distinct(plan.packs)
    for source, target in plan.design.transfer:
        _require_transferable(plan.packs, source, target)
    return plan


def _search(path: Path, cache: Path) -> Plan:
    file = read_comparison_file(path)
    _check_keys(file)
    packs = {name: open_pack(location, cache) for name, location in file.packs.items()}
    cells = [
        (
            Cell(method=each.kind.name, label=each.label, place=each.place, pack=name, shot=shot),
            _cell_space(file, each, pack, shot),
        )
        for name, pack in _trained_on(packs, file.transfer).items()
        for shot in file.shots
        for each in file.methods
    ]
    design = Design(
        versions=_versions(),
        packs={name: _entry(file.packs[name], pack) for name, pack in packs.items()},
        transfer=file.transfer,
        trials=file.trials,
        seeds=file.seeds,
        pruning=cells[0][1].pruning,
        cells=[cell for cell, _ in cells],
        code={name: code for _, space in cells for name, code in space.code.items()},
    )
    return Plan(design, packs, {design.key(cell): space for cell, space in cells})


def _trained_on(packs: Mapping[str, Pack], transfer: list[tuple[str, str]]) -> dict[str, Pack]:
    """Leave out the packs that have no training classes. Each must be a transfer's target."""
    found = {name: pack for name, pack in packs.items() if pack.manifest.splits["train"].classes}
    sources, targets = ({pair[end] for pair in transfer} for end in (0, 1))
    for name in packs:
        if name not in found and (name in sources or name not in targets):
            raise InputError(
                f"the pack {name!r} has no training classes, so it can only be tested on. Make it "
                f"a target, as in `transfer: [[{next(iter(found), 'other')}, {name}]]`."
            )
    return found


def _repeat(path: Path, cache: Path) -> Plan:
    design, packs, now = read_repeat_file(path), {}, _versions()
    for name, entry in design.packs.items():
        location, found = _find_pack(name, entry, path.parent, cache)
        packs[name] = found.grouped_as(entry.grouping)
        design.packs[name] = _entry(location, packs[name])
    if other := [f"{key} {was}" for key, was in design.versions.items() if now.get(key) != was]:
        log.warning(
            "This comparison first ran on %s, so its scores may differ here.", listing(other)
        )
    for code in design.code.values():
        log.warning("This comparison runs its own code from %s, stored in %s.", code.file, path)
    design.versions = now
    return Plan(design, packs, {})


def _find_pack(name: str, entry: PackEntry, folder: Path, cache: Path) -> tuple[str, Pack]:
    places = pack_places(entry.location, folder)
    for location in places:
        with suppress(InputError):
            return location, open_pack(location, cache, entry.digest)
    raise InputError(
        f"{places[0]} does not hold the pack {name!r} (digest {entry.digest[:12]}). Put it there, "
        "or correct its `location` in the file."
    )


def _entry(location: str, pack: Pack) -> PackEntry:
    manifest = pack.manifest
    train, val, test = (len(split.classes) for split in manifest.splits.values())
    cut = ", cut to their boxes" if manifest.crop else ""
    classes = (
        f"{train} training, {val} validation and {test} test classes; split: "
        f"{manifest.split_origin.description}"
        if train or val
        else f"{test} classes, all for testing"
    )
    return PackEntry(
        location=str(open_folder(location)),
        digest=manifest.digest,
        grouping=manifest.grouping,
        description=f"{manifest.images:,} images at {manifest.size} px{cut}; {classes}",
    )


def _versions() -> dict[str, str]:
    libraries = {name: v for name, v in installed_versions().items() if v != "installed"}
    search = {name: metadata.version(name) for name in ("ray", "optuna")}
    return {"fewsweep": VERSION} | search | libraries


@cache
def _recipe() -> dict[str, Any]:
    path = files("fewsweep.search_spaces") / "comparison" / "recipe.yaml"
    return load_document(path.read_bytes())


def _check_keys(file: ComparisonFile) -> None:
    """Refuse what would search the methods unequally, and name a user's unsearched keys."""
    methods = [listed.kind for listed in file.methods]
    for key in file.settings:
        if not any(has_setting(method, key) for method in methods):
            try:
                group_of(key, methods[0])
            except InputError as error:
                raise InputError(str(error).replace("set method=", "list ")) from None
    for reference, method, own, *_ in file.methods:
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
        known = {*(_built_in_base(method) or Method).model_fields, *own, *file.settings}
        idle = [key for key in method.model_fields if key not in known]
        if method.method_code and idle:
            message = "%s keeps its default %s. To search it, give it values under `%s:`."
            log.warning(message, method.name, listing(idle), reference)


def _cell_space(file: ComparisonFile, listed: ListedMethod, pack: Pack, shot: int) -> Space:
    """Make a cell's space from the recipe that all methods share, and the method's own keys."""
    reference, method, own, *_ = listed
    recipe = _recipe()
    usual = method_section(
        _built_in_base(method) or method,
        {find_method(n): keys for n, keys in recipe["methods"].items()},
    )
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


def _built_in_base(method: type[Method]) -> type[Method] | None:
    """Find the built-in method that a user's extends, whose settings are searched for it too."""
    names = (*ROWS, *METHODS) if method.method_code else ()
    return next((base for base in map(find_method, names) if issubclass(method, base)), None)


def _suits(space: Space, method: type[Method], encoder: str, pack: Pack) -> bool:
    """Say whether the method can also be tried on the encoder that all methods are offered."""
    # NDPNet's rows are ablations of its encoder, and some others name theirs.
    row = None if method.method_code else ROWS.get(method.name)
    is_defined = row and (row.method == "ndpnet" or "encoder" in row.settings)
    if (
        builds_own_encoder(method)
        or is_defined
        or is_pretrained(method.model_fields["encoder"].default)
    ):
        return False
    try:
        config = trial_config(space, method.name, {"encoder": encoder})
        network = checked_network(config.method, pack.manifest.size, config.task.usual_way)
        load_earlier_encoder(config, network)
    except InputError:
        return False
    return True


def _require_distinct(packs: Mapping[str, Pack]) -> None:
    names: dict[str, str] = {}
    for name, pack in packs.items():
        if (first := names.setdefault(pack.manifest.digest, name)) != name:
            raise InputError(f"The packs {first!r} and {name!r} are the same. Keep one.")


def _require_transferable(packs: Mapping[str, Pack], source: str, target: str) -> None:
    """Refuse a transfer if a model of the source may have seen the target's test classes."""
    ours, theirs = packs[source], packs[target]
    pair = f"The transfer from {source!r} to {target!r} is refused"
    met = {folded(name) for split in _MET for name in ours.manifest.splits[split].classes}
    tested = theirs.manifest.splits["test"].classes
    if shared := [name for name in tested if folded(name) in met]:
        raise InputError(
            f"{pair}: the first is trained or validated on {len(shared)} of the second's test "
            f"classes, which the two share ({listing(shared, 3)})."
        )
    files = {checksum for split in _MET for checksum in file_checksums(ours, split)}
    if count := sum(checksum in files for checksum in file_checksums(theirs, "test")):
        raise InputError(
            f"{pair}: the first is trained or validated on {count:,} of the second's test images, "
            "which are shared files under other class names."
        )
    if theirs.manifest.size < ours.manifest.size:
        raise InputError(
            f"{pair}: its models take {ours.manifest.size} px images, and the second was packed at "
            f"{theirs.manifest.size}. Pack both with one --size."
        )

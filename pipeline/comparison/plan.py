"""From either kind of file to what a comparison will run."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import yaml

from ...models import VERSION
from ...models.errors import InputError, listing
from ...search_spaces.space import Space
from ..data.pack import Pack
from ..data.storage import open_folder
from ..data.transfer import open_pack
from ..search.ray_tune.node_requirements import installed_versions
from .file import read_comparison_file
from .pack_checks import require_distinct, require_transferable
from .records import Cell, Design, PackEntry
from .repeat_file import is_repeat_file, pack_places, read_repeat_file
from .spaces import cell_space, check_keys

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    design: Design
    packs: dict[str, Pack]
    spaces: dict[str, Space]  # by the cells' keys. A repeat has none.


def read_plan(path: Path, cache: Path) -> Plan:
    try:
        plan = _repeat(path, cache) if is_repeat_file(path) else _search(path, cache)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    except InputError as error:
        raise InputError(f"Comparison {path}: {error}") from None
    require_distinct(plan.packs)
    for source, target in plan.design.transfer:
        require_transferable(plan.packs, source, target)
    return plan


def _search(path: Path, cache: Path) -> Plan:
    file = read_comparison_file(path)
    check_keys(file)
    packs = {name: open_pack(location, cache) for name, location in file.packs.items()}
    cells = [
        (Cell(method=method.name, pack=name, shot=shot), cell_space(file, reference, pack, shot))
        for name, pack in packs.items()
        for shot in file.shots
        for reference, (method, _) in file.methods.items()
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


def _repeat(path: Path, cache: Path) -> Plan:
    design, packs, now = read_repeat_file(path), {}, _versions()
    for name, entry in design.packs.items():
        location, packs[name] = _find_pack(name, entry, path.parent, cache)
        design.packs[name] = _entry(location, packs[name])
    if other := [f"{key} {was}" for key, was in design.versions.items() if now.get(key) != was]:
        log.warning("It first ran on %s, so its scores may differ here.", listing(other))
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
    description = (
        f"{manifest.images:,} images at {manifest.size} px"
        f"{', cut to their boxes' * manifest.crop}; {train} training, {val} validation and {test} "
        f"test classes; split: {manifest.split_origin.description}"
    )
    return PackEntry(
        location=str(open_folder(location)), digest=manifest.digest, description=description
    )


def _versions() -> dict[str, str]:
    libraries = {name: v for name, v in installed_versions().items() if v != "installed"}
    search = {name: metadata.version(name) for name in ("ray", "optuna")}
    return {"fewsweep": VERSION} | search | libraries

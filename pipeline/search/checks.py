"""Checking a sweep before any trial: that its space runs on its pack, and that it can resume."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from ...models.devices import CPU
from ...models.errors import InputError
from ...models.methods.base import Method
from ...models.migrations import ANY_PRESET
from ...models.network import checked_network
from ...models.pretrained.identity import PretrainedIdentity
from ...models.probes import require_encoder_is_read
from ...search_spaces.space import Space
from ..data.pack import Pack, SplitImages
from ..training.config import (
    TrialConfig,
    check_episodes,
    require_task,
    warn_of_encoders,
    warn_of_unused_settings,
)
from ..training.earlier_encoder import load_earlier_encoder, require_unseen
from ..training.settings import Runtime
from ..workspace import Workspace
from .distinct import reachable_trials
from .lookup import find_sweep
from .points import default_point, edge_points, runtime_settings, trial_config, with_defaults
from .records import Defaults, Sweep, SweepSpec
from .upgrade import completed_record

log = logging.getLogger(__name__)


class CheckedSweep(NamedTuple):
    spec: SweepSpec  # with its pretrained encoders pinned
    # One trial for each frozen encoder and view, whose features are worth storing beforehand.
    frozen: list[TrialConfig]


def check_sweep(
    workspace: Workspace, spec: SweepSpec, pack: Pack, device: torch.device
) -> CheckedSweep:
    """Try the space that a sweep will draw from on its pack, and pin its pretrained encoders."""
    before, space = find_sweep(workspace, spec.name, spec.storage), spec.space
    if before and before.trials:
        space = with_defaults(*space_to_resume(workspace, before, spec))
    encoders, frozen = check_space(space, pack, device)
    for name in () if before and before.trials else space.code:
        # A sweep that repeats a trial under new seeds lists every setting, given or not.
        if "encoder" in space.domains(name) and "seed" not in space.searched(name):
            require_encoder_is_read(trial_config(space, name, default_point(space, name)).method)
    spec = replace(spec, space=spec.space.model_copy(update={"encoders": encoders}))
    if (
        most := reachable_trials(space, before.trials if before else (), spec.trials)
    ) < spec.trials:
        spec, kind = replace(spec, trials=most), "grid" if space.sampler == "grid" else "space"
        log.warning("The %s has %d points, so the sweep has that many trials.", kind, most)
    return CheckedSweep(spec, frozen)


def check_space(
    space: Space, pack: Pack, device: torch.device = CPU
) -> tuple[tuple[PretrainedIdentity, ...], list[TrialConfig]]:
    """Try every choice and each end of a range. Return the encoders, and the frozen trials."""
    for split in ("train", "val"):
        SplitImages(pack, split)
    configs: list[TrialConfig] = []
    frozen: dict[object, TrialConfig] = {}
    for index, method in enumerate(space.methods):
        try:
            for config, is_frozen in _check_method(space, method, pack, device, warn=index == 0):
                configs.append(config)
                if is_frozen:
                    frozen[config.pinned, config.recipe.eval_view] = config
        except InputError as error:
            if len(space.methods) == 1:
                raise
            raise InputError(f"For the method {method}: {error}") from None
    encoders = tuple(dict.fromkeys(config.pinned for config in configs if config.pinned))
    warn_of_encoders(pack, encoders)
    warn_of_unused_settings(configs)
    return encoders, list(frozen.values())


def _check_method(
    space: Space, method: str, pack: Pack, device: torch.device, warn: bool
) -> Iterator[tuple[TrialConfig, bool]]:
    """Yield each trial that was tried, pinned to its encoder, and whether that is frozen."""
    configs = [trial_config(space, method, point) for point in edge_points(space, method)]
    defaults = configs[0]
    check_episodes(pack, defaults, warn=warn)
    require_unseen(defaults.recipe, pack, "val", "test")
    # `promote` will need it. A pack with no test classes at all was meant to be so.
    if pack.manifest.splits["test"].classes:
        require_task(pack, "test", defaults)
    tried: dict[Method, tuple[PretrainedIdentity | None, bool]] = {}
    for config in configs:
        check_episodes(pack, config, warn=False)
        if config.method not in tried:
            network = checked_network(
                config.method, pack.manifest.size, config.task.usual_way, config.pinned, device
            )
            load_earlier_encoder(config, network)
            pinned = network.pretrained.identity if network.pretrained else None
            tried[config.method] = pinned, network.frozen_encoder is not None
        pinned, is_frozen = tried[config.method]
        yield replace(config, pinned=pinned), is_frozen


def space_to_resume(workspace: Workspace, sweep: Sweep, spec: SweepSpec) -> tuple[Space, Defaults]:
    """Return the space and the defaults that a begun sweep goes on with, or refuse the spec."""
    stored, space = completed_record(workspace, sweep), spec.space
    if stored.pack_digest != spec.pack_digest:
        raise InputError(
            f"The sweep {spec.name!r} ran on another pack ({stored.pack}, digest "
            f"{stored.pack_digest[:12]}). Use that pack to resume it, or give a new --name."
        )
    if stored.grouping != spec.grouping:
        raise InputError(f"The sweep {spec.name!r} ran on this pack with other groups.")
    _require_same_command(spec.name, stored.space, space)
    encoders = {each.name: each for each in (*space.encoders, *stored.space.encoders)}
    if space_entries(space) != space_entries(stored.space):  # its preset has changed
        space = stored.space.with_fixed(runtime_settings(space, next(iter(space.methods))))
    # Its planned trials are known by their numbers, so they stay as they were.
    kept = stored.space.model_dump(include={"start", "started_from", "preset", "set_keys"})
    space = space.model_copy(update=kept | {"encoders": tuple(encoders.values())})
    _require_same_trials(sweep, with_defaults(space, stored.defaults))
    return space, stored.defaults


def _require_same_command(name: str, stored: Space, wanted: Space) -> None:
    """Refuse another space, unless all that differs is what a preset has changed in itself."""
    is_same_preset = bool(wanted.preset) and (
        stored.preset == wanted.preset or (stored.preset == ANY_PRESET and wanted.sampler != "grid")
    )
    was, now = space_entries(stored), space_entries(wanted)
    for entry in [*was, *now]:
        owner, key = entry
        is_presets = is_same_preset and key not in stored.set_keys + wanted.set_keys
        if was.get(entry) != now.get(entry) and not is_presets:
            raise InputError(
                f"The sweep {name!r} ran on another space: {owner}{key} was "
                f"{was.get(entry, 'not set')} and is now {now.get(entry, 'not set')}. Repeat its "
                "space and --set options to resume it, or give a new --name."
            )
    if changed := [m for m in stored.methods if stored.code.get(m) != wanted.code.get(m)]:
        raise InputError(
            f"The sweep {name!r} ran other code for {changed[0]}, so its trials would not compare "
            "with new ones. Restore the method's file to resume it, or give a new --name."
        )


def _require_same_trials(sweep: Sweep, space: Space) -> None:
    """Refuse if a stored trial would now get other settings, as a derived key could."""
    for trial in sweep.trials:
        drawn = {key: trial.params[key] for key in space.searched(trial.method)}
        for key, value in trial_config(space, trial.method, drawn).identity().items():
            if trial.params.get(key, value) != value:
                raise InputError(
                    f"Trial {trial.number} of {sweep.name!r} ran with {key}={trial.params[key]}, "
                    f"and this fewsweep would give it {value}. Resume the sweep with the release "
                    "that began it, or give a new --name."
                )


def space_entries(space: Space) -> dict[tuple[str, str], object]:
    """List all that identifies a space. How its trials are run does not, unless it is searched."""
    fields = space.model_dump()
    top = {"sampler": space.sampler, "pruning": space.pruning, "method": list(space.methods)}
    sections = {f"{method}'s ": own for method, own in fields["methods"].items()}
    return {
        (owner, key): domain
        for owner, section in ({"": top | fields["settings"]} | sections).items()
        for key, domain in section.items()
        if key not in Runtime.model_fields or isinstance(domain, list)
    }

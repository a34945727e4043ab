"""Trying a space on a pack, so that bad input costs no trial."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...models.errors import InputError
from ...models.methods.base import Method
from ...models.network import checked_network
from ...models.pretrained.identity import PretrainedIdentity
from ...search_spaces.points import edge_points, trial_config
from ...search_spaces.space import Space
from ..data.pack import Pack, SplitImages
from ..training.config import TrialConfig
from ..training.pack_checks import (
    check_episodes,
    require_task,
    warn_of_encoders,
    warn_of_unused_settings,
)


class CheckedSpace(NamedTuple):
    encoders: tuple[PretrainedIdentity, ...]
    # One trial for each frozen encoder and view, whose features are worth storing beforehand.
    frozen: list[TrialConfig]


def check_space(space: Space, pack: Pack) -> CheckedSpace:
    """Try every choice and every end of a range."""
    for split in ("train", "val"):
        SplitImages(pack, split)
    configs: list[TrialConfig] = []
    frozen: dict[object, TrialConfig] = {}
    for index, method in enumerate(space.methods):
        try:
            for config, is_frozen in _check_method(space, method, pack, warn=index == 0):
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
    return CheckedSpace(encoders, list(frozen.values()))


def _check_method(
    space: Space, method: str, pack: Pack, warn: bool
) -> Iterator[tuple[TrialConfig, bool]]:
    """Each trial that was tried, pinned to its encoder, and whether that is frozen."""
    configs = [trial_config(space, method, point) for point in edge_points(space, method)]
    defaults = configs[0]
    check_episodes(pack, defaults, warn=warn)
    # `promote` will need it. A pack with no test classes at all was meant to be so.
    if pack.manifest.splits["test"].classes:
        require_task(pack, "test", defaults)
    tried: dict[Method, tuple[PretrainedIdentity | None, bool]] = {}
    for config in configs:
        check_episodes(pack, config, warn=False)
        if config.method not in tried:
            network = checked_network(
                config.method, pack.manifest.size, config.task.usual_way, config.pinned
            )
            pinned = network.pretrained.identity if network.pretrained else None
            tried[config.method] = pinned, network.frozen_encoder is not None
        pinned, is_frozen = tried[config.method]
        yield replace(config, pinned=pinned), is_frozen

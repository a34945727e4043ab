"""Trying a space on a pack, so that bad input costs no trial."""

from ...models.errors import InputError
from ...models.network import checked_network
from ...search_spaces.space import Space, extremes
from ..data.episodes import require_fit
from ..data.pack import Pack, SplitImages
from ..training.config import TrialConfig
from ..training.trainer import check_episodes, warn_of_small_images
from .sampling import default_point, trial_config


def check_space(space: Space, pack: Pack) -> list[TrialConfig]:
    """Try every choice and every end of a range. Returns a trial for each set of features."""
    for split in ("train", "val"):
        SplitImages(pack, split)
    frozen: list[TrialConfig] = []
    for index, method in enumerate(space.methods):
        try:
            frozen += _check_method(space, method, pack, warn=index == 0)
        except InputError as error:
            if len(space.methods) == 1:
                raise
            raise InputError(f"For the method {method}: {error}") from None
    if frozen:
        warn_of_small_images(pack)
    return list({(each.method.encoder, each.recipe.eval_view): each for each in frozen}.values())


def _check_method(space: Space, method: str, pack: Pack, warn: bool) -> list[TrialConfig]:
    base, frozen = default_point(space, method), []
    recipe = trial_config(space, method, base).recipe
    check_episodes(pack, recipe, warn=warn)
    # `promote` will need it. A pack with no test classes at all was meant to be so.
    if pack.manifest.splits["test"].classes:
        require_fit(pack, "test", recipe.scoring_shape)
    searched = space.searched(method).items()
    for change in [{}, *({key: v} for key, domain in searched for v in extremes(domain))]:
        config = trial_config(space, method, base | change)
        check_episodes(pack, config.recipe, warn=False)
        if checked_network(config.method, pack.manifest.size, config.recipe.way).frozen:
            frozen.append(config)
    return frozen

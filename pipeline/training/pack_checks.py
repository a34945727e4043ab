"""Whether a pack suits a trial, checked before any training."""

import logging
from collections.abc import Collection, Sequence

from ...models.pretrained.identity import PretrainedIdentity
from ...models.pretrained.names import PRETRAINED_SIZE
from ..data.episodes import require_fit, warn_of_small_classes
from ..data.names import Split
from ..data.pack import Pack
from .config import TrialConfig
from .settings import require_scorable

log = logging.getLogger(__name__)


def require_task(pack: Pack, split: Split, config: TrialConfig) -> None:
    shape = config.task.shape(pack, split)
    require_fit(pack, split, shape)
    config.method.require_way(shape.way)


def check_episodes(pack: Pack, config: TrialConfig, *, warn: bool = True) -> None:
    """Refuse episodes that the pack cannot fill, and name the classes that they leave out."""
    require_task(pack, "val", config)
    shape = config.task.shape(pack, "val")
    require_scorable(config.task.val_episodes, shape, "val_episodes")
    require_fit(pack, "train", config.recipe.shape, prefix="train_")
    if warn:
        warn_of_small_classes(pack, "train", config.recipe.shape)
        warn_of_small_classes(pack, "val", shape)


def warn_of_encoders(pack: Pack, encoders: Collection[PretrainedIdentity]) -> None:
    if encoders and pack.manifest.size < PRETRAINED_SIZE:
        message = "Most pretrained encoders are far better at --size %d than at this pack's %d."
        log.warning(message, PRETRAINED_SIZE, pack.manifest.size)
    for encoder in encoders:
        if encoder.colours and encoder.colours.is_guess:
            log.warning(
                "The files of %s do not say how it takes its images, so ImageNet's normalisation "
                "is assumed. If that is wrong, put its preprocessor_config.json (for timm, its "
                "`pretrained_cfg`) beside the weights, and start afresh.",
                encoder.name,
            )


def warn_of_unused_settings(configs: Sequence[TrialConfig]) -> None:
    for note in dict.fromkeys(note for config in configs for note in config.unused):
        log.warning("%s", note)

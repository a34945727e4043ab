"""Training a model's settings again, on all of a pack's classes."""

import hashlib
import math
from dataclasses import replace
from pathlib import Path

import torch

from ...models.checkpoint import Card, Model, load_model
from ...models.errors import InputError
from ..data.episodes import require_fit, warn_of_small_classes
from ..data.manifest import SplitContents
from ..data.names import SPLITS, folded
from ..data.pack import Pack, file_checksums
from ..data.progress import ProgressCallback
from ..data.storage import LocalFolder
from .config import TrialConfig
from .scores import best_evaluation
from .trainer import build_trainer
from .training_record import trained_on, training_record

_FEWEST_SAVES = 8


def refit(
    original: Card,
    encoder_folder: Path | None,
    pack: Pack,
    folder: Path,
    cache: Path,
    device: torch.device,
    progress: ProgressCallback,
) -> Model:
    """Train a model's settings on all of a pack's classes, in `folder`, where it can resume.

    The result has the original's scores.
    """
    _require_same_images(original, pack)
    merged, config = all_classes(pack), _config(original)
    _require_same_classes(original, merged)
    require_fit(merged, "train", config.recipe.shape, prefix="train_")
    warn_of_small_classes(merged, "train", config.recipe.shape)
    trainer = build_trainer(
        config, merged, LocalFolder(folder), cache, device, progress, encoder_folder, keep_last=True
    )
    for stage in trainer.prepare():
        progress(*stage)
    for episodes, _ in trainer.run():
        progress(f"Training {config.method.name}", episodes, trainer.record.budget)
    trained, before = load_model(folder, device, encoder_folder), training_record(original)
    record = before.model_copy(
        update={
            "pack_digest": pack.manifest.digest,
            "train_classes": trainer.record.train_classes,
            "train_images": trainer.record.train_images,
            "refit_of": before.refit_of or original.digest,
            "scored_on": before.scored_on or before.pack_digest,
        }
    )
    kept = {key: getattr(original, key) for key in ("temperature", "temperatures", "calibration")}
    card = trained.card.model_copy(update=kept | {"training": record.model_dump(mode="json")})
    return replace(trained, card=card)


def all_classes(pack: Pack) -> Pack:
    """Join a pack's splits into one. It serves for validation too, whose scores are thrown away."""
    parts = [pack.manifest.splits[split] for split in SPLITS]
    whole = SplitContents(
        classes=[name for part in parts for name in part.classes],
        counts=[count for part in parts for count in part.counts],
        shards=[shard for part in parts for shard in part.shards],
    )
    digest = hashlib.sha256(f"{pack.manifest.digest} as one split".encode()).hexdigest()
    changes = {"digest": digest, "splits": dict.fromkeys(SPLITS, whole), "episode_shards": []}
    return replace(pack, manifest=pack.manifest.model_copy(update=changes))


def _config(original: Card) -> TrialConfig:
    """Make settings that stop where the original's best weights were, since no score can choose."""
    record = training_record(original)
    episodes, recipe = best_evaluation(record.history).episodes, record.recipe
    settings = {"method": original.method} | original.settings | record.settings
    # A trainer saves at each evaluation.
    save_every = min(recipe.eval_every, math.ceil(episodes / _FEWEST_SAVES))
    settings |= {"episodes": episodes, "eval_every": save_every, "val_episodes": 2}
    if recipe.images:
        del settings["images"]
    settings |= {
        "way": recipe.train_way,
        "shot": recipe.train_shot,
        "queries": recipe.train_queries,
    }
    return replace(TrialConfig.from_stored(settings, original.code), pinned=original.pretrained)


def _require_same_images(original: Card, pack: Pack) -> None:
    theirs, manifest = original.preprocessing, pack.manifest
    if (theirs.size, theirs.crop) != (manifest.size, manifest.crop):
        raise InputError(
            f"The model's scores would not hold for {pack.folder}. Pack the images as its own "
            f"were: with --size {theirs.size}, and {'with' if theirs.crop else 'without'} --crop."
        )


def _require_same_classes(original: Card, merged: Pack) -> None:
    """Refuse a pack of other data. Renamed classes are recognised by their files."""
    present = set(map(folded, merged.manifest.splits["train"].classes))
    trained = training_record(original).train_classes
    absent = sum(folded(name) not in present for name in trained)
    if absent > len(trained) / 2 and not trained_on(original, file_checksums(merged, "train")):
        raise InputError(
            f"{merged.folder} lacks {absent} of the {len(trained)} classes that the model trained "
            "on, so the model's scores and calibration would not hold for a refit. Give a pack "
            "with those classes, or use `fewsweep train` or `sweep` on this one."
        )

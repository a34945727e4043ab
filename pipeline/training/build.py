"""Assembling a trial's trainer: its network, phases, validator and checkpointer."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from ...models.network import Network
from ..data.augment import build_augmentation
from ..data.episodes import Episodes
from ..data.names import Split
from ..data.pack import Pack, SplitRows
from ..data.progress import ProgressCallback, no_progress
from ..data.storage import Files
from .batches import BatchLoader
from .checkpointer import Checkpointer, pinned_by_folder
from .config import TrialConfig
from .data_overlap import fingerprints
from .encoder_store import EncoderStore
from .features import network_inputs, pack_preprocessing
from .phases.base import TrialParts
from .trainer import Trainer
from .training_record import TrainingRecord
from .validation import Validator


def build_trainer(
    config: TrialConfig,
    pack: Pack,
    folder: Files,
    cache: Path,
    device: torch.device,
    progress: ProgressCallback = no_progress,
    encoder_folder: Path | None = None,
    keep_last: bool = False,
) -> Trainer:
    """Assemble a trainer that saves into `folder`, and resumes from what that holds."""
    task, recipe, manifest = config.task, config.recipe, pack.manifest
    train, val = manifest.splits["train"], manifest.splits["val"]
    preprocessing = pack_preprocessing(pack, recipe.eval_view)
    torch.manual_seed(recipe.seed)
    pinned = pinned_by_folder(config, folder).pinned
    network = Network(config.method, manifest.size, pinned, encoder_folder).to(device)

    def inputs(split: Split) -> Callable[[], SplitRows]:
        load = partial(network_inputs, network, preprocessing, pack, split, cache, progress)
        if recipe.fine_tunes:  # the features must wait for the fine-tuned encoder
            return load
        rows = load()
        return lambda: rows

    loader = BatchLoader(
        inputs("train"),
        train.counts,
        Episodes(pack, "train", recipe.shape, recipe.seed, cache),
        build_augmentation(recipe.augment, preprocessing),
        recipe.seed,
        device,
    )
    shape = task.shape(pack, "val")
    validator = Validator(
        network,
        preprocessing,
        inputs("val"),
        val.counts,
        Episodes(pack, "val", shape, task.eval_seed, cache).first(task.val_episodes),
        shape,
        progress,
    )
    encoder = network.pretrained
    store = EncoderStore(encoder, preprocessing, pack, cache, device) if encoder else None
    phases = [phase(TrialParts(config, network, loader, store)) for phase in recipe.phases]
    record = TrainingRecord(
        settings=config.shared(),
        pack_digest=manifest.digest,
        train_classes=train.classes,
        val_classes=val.classes,
        parameters=network.parameter_count(),
        history=[],
        train_images=fingerprints(pack, "train"),
        val_images=fingerprints(pack, "val"),
    )
    checkpointer = Checkpointer(folder, config, network, preprocessing, record, keep_last)
    checkpointer.resume()
    return Trainer(network, phases, validator, checkpointer)

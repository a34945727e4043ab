"""Tuning a pretrained encoder. Trials that differ only in later phases share the result."""

import hashlib
import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from ....models.pretrained.blocks import Depth
from ...data.augment import build_augmentation
from ...data.names import Split
from ...data.pack import SplitImages
from ...data.progress import Stage
from ..cache_space import mark_used
from ..config import TrialConfig
from ..encoder_store import EncoderStore
from ..process import uses_bf16
from ..scoring import Diverged
from ..settings import TUNING_KEYS
from ..tuning.batches import from_pixels, from_store
from ..tuning.classifier import CosineTraining
from ..tuning.plan import stored_depths
from ..tuning.progress_file import TuningProgress
from .base import Phase

# Raise it with any change to what is learned, so that cached results are not taken for new ones.
TUNING_VERSION = 2
SAVE_SECONDS = 60.0
_SPLITS: tuple[Split, ...] = ("train", "val")


class TuningPhase(Phase):
    """It has no episodes. It resumes from the cache, and later phases save its result."""

    def __init__(self, store: EncoderStore, config: TrialConfig) -> None:
        self._store, self._recipe, self._runtime = store, config.recipe, config.runtime
        self._depth: Depth = store.blocks.limited(config.recipe.tune_blocks)
        # Only a mirror can be stored, of all the ways to augment.
        wanted = [] if config.recipe.augment == "affine" else [self._depth, *config.other_depths]
        self._stored = stored_depths(store, wanted)
        self._start = self._depth if self._depth != "all" and self._depth in self._stored else 0

    def prepare(self) -> Iterator[Stage]:
        store = self._store
        if not store.encoder.tuned:
            for split in _SPLITS:
                yield from store.fill(split, [0, *self._stored])
            yield from self._tune_once()
        for split in _SPLITS:
            if self._start:
                yield from store.fill(split, [self._start])
            yield from store.fill(split, [0], start=self._start)

    def _tune_once(self) -> Iterator[Stage]:
        from filelock import FileLock, Timeout

        path = self._path()
        lock = FileLock(path.with_suffix(".lock"), thread_local=False)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=1)
            except Timeout:
                yield Stage("Waiting for another trial's tuning", 0, 0)
        try:
            progress = TuningProgress.read(path)
            if progress is None or progress.state:
                yield from self._tune(path, progress)
            else:
                self._store.encoder.set_tuned(progress.weights)
        finally:
            lock.release()

    def _tune(self, path: Path, earlier: TuningProgress | None) -> Iterator[Stage]:
        if self._start and self._recipe.augment != "none":
            yield from self._store.fill("train", self._stored, mirrored=True)
        training = self.build_training()
        if earlier:
            training.load_state(earlier.weights, earlier.state)
        stage = f"Tuning the encoder, from {'stored inputs' if self._start else 'pixels'}"
        saved = time.monotonic()
        for number in range(earlier.steps if earlier else 0, training.steps):
            if not training.step(number).isfinite():
                raise Diverged(f"Tuning diverged at step {number + 1:,}. Try a lower tune_lr.")
            if time.monotonic() - saved >= SAVE_SECONDS:
                TuningProgress(number + 1, training.weights, training.state()).write(path)
                saved = time.monotonic()
            yield Stage(stage, number + 1, training.steps)
        TuningProgress(training.steps, training.weights, {}).write(path)
        self._store.encoder.set_tuned(training.weights)

    def build_training(self) -> CosineTraining:
        store, recipe, blocks = self._store, self._recipe, self._store.private_blocks()
        if self._start:
            mirrors = [False] if recipe.augment == "none" else [False, True]
            views = [store.rows("train", self._start, mirrored) for mirrored in mirrors]
            embed = from_store(blocks, self._start, views)
        else:
            augmentation = build_augmentation(recipe.augment, store.preprocessing)
            bf16 = uses_bf16(self._runtime, store.device)
            embed = from_pixels(blocks, SplitImages(store.pack, "train"), augmentation, bf16)
        embeddings = np.concatenate([shard.mean((1, 2)) for shard in store.rows("train").shards])
        return CosineTraining(
            blocks.weights(self._depth),
            embed,
            torch.from_numpy(embeddings).to(store.device),
            store.pack.manifest.splits["train"].counts,
            recipe,
        )

    def _path(self) -> Path:
        store = self._store
        settings = self._recipe.model_dump(include={*TUNING_KEYS, "seed"})
        what = [store.encoder.identity.features_digest, store.pack.manifest.digest, self._start]
        what += [json.dumps(settings | {"tune_blocks": self._depth}, sort_keys=True)]
        key = hashlib.sha256(json.dumps(what).encode()).hexdigest()[:32]
        mark_used(folder := store.cache / "tuned" / f"{key}-v{TUNING_VERSION}")
        return folder / "progress"

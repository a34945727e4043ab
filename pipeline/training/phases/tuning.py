"""Fine-tuning a pretrained encoder. Trials that differ only in later phases share the result."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ....models.errors import InputError, listing
from ....models.methods.base import Method
from ....models.pretrained.blocks import Blocks, Depth
from ....models.pretrained.names import is_pretrained
from ....models.settings import Settings
from ...data.augment import build_augmentation
from ...data.names import Split
from ...data.pack import SplitImages, SplitRows
from ...data.progress import Stage
from ..encoder_store import mean_features
from ..fine_tuning import CosineTraining, Embed, from_pixels, from_store, stored_depths
from ..process import uses_bf16
from ..settings import ViewSettings, count_or_all
from ..shared_training import SavedTraining, saved_path, train_once
from .base import Phase, TrialParts, require_pretrained

if TYPE_CHECKING:
    from . import Recipe

# Raise it with any change to what is learned, so that cached results are not taken for new ones.
TUNING_VERSION = 2
_TIMED = 8  # images
_SPLITS: tuple[Split, ...] = ("train", "val")


class FineTuningSettings(Settings):
    # How many of a pretrained encoder's last layers or residual blocks are fine-tuned. `all` also
    # fine-tunes what comes before the blocks.
    tune_blocks: Annotated[Depth, count_or_all(0)] = 0
    tune_epochs: int = Field(4, ge=1)  # fine-tuning's passes over the training images
    tune_lr: float = Field(2e-4, gt=0)  # fine-tuning's highest learning rate

    @property
    def fine_tunes(self) -> bool:
        return self.tune_blocks != 0

    def describe_fine_tuning(self) -> str:
        """Describe it in words, such as "fine-tuned in its last 2 blocks for 4 epochs"."""
        named = {"all": "in all its layers", 1: "in its last block"}
        where = named.get(self.tune_blocks, f"in its last {self.tune_blocks} blocks")
        epochs = "one epoch" if self.tune_epochs == 1 else f"{self.tune_epochs} epochs"
        return f"fine-tuned {where} for {epochs}"


# Trials that agree in these keys, their encoder and their seed share one fine-tuning.
TUNING_KEYS = (*FineTuningSettings.model_fields, *ViewSettings.model_fields)


class FineTuningPhase(Phase):
    """It has no episodes. It resumes from the cache, and later phases save its result."""

    def __init__(self, parts: TrialParts) -> None:
        store, config = parts.store, parts.config
        if store is None:
            raise InputError(
                f"tune_blocks needs a pretrained encoder, and {config.method.name} builds none."
            )
        self._store, self._recipe, self._runtime = store, config.recipe, config.runtime
        self._depth: Depth = store.blocks.limited(config.recipe.tune_blocks)
        wanted = [self._depth, *config.other_depths] if config.recipe.is_storable else []
        self._stored = stored_depths(store, wanted)
        self._start = self._depth if self._depth != "all" and self._depth in self._stored else 0

    @staticmethod
    def runs(recipe: FineTuningSettings) -> bool:
        return recipe.fine_tunes

    @staticmethod
    def check(method: Method) -> None:
        require_pretrained("tune_blocks", method)

    @staticmethod
    def unused(recipe: "Recipe", method: Method, given: Collection[str]) -> Iterator[str]:
        keys = [key for key in FineTuningSettings.model_fields if key in given]
        if keys and "tune_blocks" not in keys:
            yield f"Nothing is fine-tuned, since tune_blocks is not set. Unused: {listing(keys)}."
        is_frozen = is_pretrained(method.encoder) and not recipe.fine_tunes
        if is_frozen and "augment" in given and recipe.augment != "none":
            yield (
                f"augment={recipe.augment} has no effect on a frozen, pretrained encoder, whose "
                "features are computed once. It trains with augment=none, unless you set "
                "tune_blocks."
            )

    def prepare(self) -> Iterator[Stage]:
        store = self._store
        if not store.encoder.tuned:
            for split in _SPLITS:
                yield from store.fill(split, [0, *self._stored])
            store.encoder.shared_backbone.leave_gpus()  # a fine-tuned copy takes its place
            yield from self._tune_once()
        for split in _SPLITS:
            if self._start:
                yield from store.fill(split, [self._start])
            yield from store.fill(split, [0], start=self._start)

    def _tune_once(self) -> Iterator[Stage]:
        store, is_mirrored = self._store, self._start and self._recipe.augment != "none"
        mirrors = store.fill("train", self._stored, mirrored=True) if is_mirrored else ()
        stage = f"Fine-tuning the encoder, from {'stored inputs' if self._start else 'pixels'}"
        weights = yield from train_once(
            self._path(), self.build_training, stage, "tune_lr", mirrors
        )
        store.encoder.set_tuned(weights)

    def missing_mirror_images(self) -> int:
        is_read = self._start and self._recipe.augment != "none"
        return self._store.missing_images("train", self._start, mirrored=True) if is_read else 0

    def seconds(self, time_of: Callable[[Callable[[], Tensor]], float]) -> float:
        """Estimate the time of `prepare` from one small batch, once its inputs are stored."""
        store, start = self._store, self._start
        if (progress := SavedTraining.read(self._path())) and not progress.state:
            return 0.0
        blocks = store.private_blocks(store.device)
        batch = blocks.probe.repeat(_TIMED // len(blocks.probe), 1, 1, 1)
        entering = blocks.entering(start, batch) if start else batch
        with torch.no_grad():
            encode = partial(blocks.resume, start) if start else blocks.backbone
            encoding = time_of(lambda: encode(entering)[0].sum())
        embed = self._embedder(blocks, [SplitRows([entering.cpu().numpy()])])
        for weight in blocks.weights(self._depth).values():
            weight.requires_grad_()
        positions = np.arange(_TIMED, dtype=np.int32) % len(SplitImages(store.pack, "train"))

        def step() -> Tensor:
            loss = embed(positions, np.random.default_rng(0)).sum()
            loss.backward()
            return loss

        train, val = (sum(store.pack.manifest.splits[split].counts) for split in _SPLITS)
        return (
            self._recipe.tune_epochs * train * time_of(step) + (train + val) * encoding
        ) / _TIMED

    def _embedder(self, blocks: Blocks, views: Sequence[SplitRows]) -> Embed:
        if self._start:
            return from_store(blocks, self._start, views)
        store = self._store
        augmentation = build_augmentation(self._recipe.augment, store.preprocessing)
        bf16 = uses_bf16(self._runtime, store.device)
        return from_pixels(blocks, SplitImages(store.pack, "train"), augmentation, bf16)

    def build_training(self) -> CosineTraining:
        store, recipe = self._store, self._recipe
        blocks = store.private_blocks(store.device)
        mirrors = [False] if recipe.augment == "none" else [False, True]
        views = [store.rows("train", self._start, mirrored) for mirrored in mirrors if self._start]
        return CosineTraining(
            blocks.weights(self._depth),
            self._embedder(blocks, views),
            mean_features(store.rows("train")).to(store.device),
            store.pack.manifest.splits["train"].counts,
            epochs=recipe.tune_epochs,
            lr=recipe.tune_lr,
            seed=recipe.seed,
        )

    def _path(self) -> Path:
        store = self._store
        settings = self._recipe.model_dump(include={*TUNING_KEYS, "seed"})
        what = [store.encoder.identity.features_digest, store.pack.manifest.digest, self._start]
        what += [json.dumps(settings | {"tune_blocks": self._depth}, sort_keys=True)]
        return saved_path(store.cache, what, TUNING_VERSION)

"""Training an encoder to classify the training classes, as Baseline++ and Meta-Baseline begin.

It depends on no head and on no setting of the episodes, so trials and methods share the result.
"""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING

import numpy as np
import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor

from ....models.checkpoint import plain_copy
from ....models.errors import InputError
from ....models.methods.base import Method
from ....models.pretrained.names import is_pretrained
from ....models.probes import builds_own_encoder, read_for_encoder
from ....models.settings import Settings
from ...data.progress import Stage
from ..optimiser import Optimisers, take_named, warm_cosine
from ..process import random_generator, uses_bf16
from ..settings import ViewSettings
from ..shared_training import saved_path, train_once
from .base import Phase, TrialParts
from .episodic import ClassLoss

if TYPE_CHECKING:
    from . import Recipe

# Raise it with any change to what is learned, so that cached results are not taken for new ones.
_VERSION = 1
_BATCH, _WARM_UP = 64, 0.05
_OPTIMISER = {"optimiser": "muon", "weight_decay": 0.0, "decoupled_decay": 0.1}
_CLASSIFIER = "classifier/"
_PRETRAINED = "classify_epochs is for an encoder that trains from scratch. Use tune_blocks instead."


class ClassifyingSettings(Settings):
    # Passes over the training images in which the encoder learns to classify them, before any
    # episode. They are in addition to the budget.
    classify_epochs: int = Field(0, ge=0)
    classify_lr: float = Field(4e-3, gt=0)  # the highest learning rate of those passes


# Trials that agree in these keys and in their encoder's first weights share the phase.
CLASSIFYING_KEYS = (*ClassifyingSettings.model_fields, *ViewSettings.model_fields, "seed")


class ClassifyingPhase(Phase):
    """It has no episodes. It resumes from the cache, and later phases save its result."""

    is_in_weights = True

    def __init__(self, parts: TrialParts) -> None:
        if parts.network.pretrained:
            raise InputError(_PRETRAINED)
        self._parts = parts

    @staticmethod
    def runs(recipe: ClassifyingSettings) -> bool:
        return recipe.classify_epochs > 0

    @staticmethod
    def check(method: Method) -> None:
        if is_pretrained(method.encoder):
            raise InputError(_PRETRAINED)

    @staticmethod
    def unused(recipe: "Recipe", method: Method, given: Collection[str]) -> Iterator[str]:
        if "classify_lr" in given and "classify_epochs" not in given:
            yield "classify_lr has no effect, since classify_epochs is not set."

    def prepare(self) -> Iterator[Stage]:
        parts = self._parts
        encoder, method = parts.network.encoder, parts.config.method
        first = hashlib.sha256(safetensors.torch.save(plain_copy(encoder.state_dict())))
        settings = parts.config.recipe.model_dump_json(include=set(CLASSIFYING_KEYS))
        identity = [first.hexdigest(), repr(encoder), parts.pack_digest, settings]
        if method.method_code and builds_own_encoder(type(method)):
            identity += [method.method_code.text, repr(sorted(read_for_encoder(method).items()))]
        path, stage = saved_path(parts.cache, identity, _VERSION), "Classifying the training images"
        weights = yield from train_once(path, lambda: _Classifying(parts), stage, "classify_lr")
        encoder.load_state_dict(weights)


class _Classifying:
    def __init__(self, parts: TrialParts) -> None:
        self._network, self._loader = network, loader = parts.network, parts.loader
        recipe, device = parts.config.recipe, network.device
        self._seed, self._bf16 = recipe.seed, uses_bf16(parts.config.runtime, device)
        self._steps_in_epoch = math.ceil(sum(loader.class_sizes) / _BATCH)
        self.steps = recipe.classify_epochs * self._steps_in_epoch
        torch.default_generator.manual_seed(recipe.seed)  # the head has drawn from it
        self._classifier = ClassLoss(len(loader.class_sizes), network.channels).to(device)
        weights = [*network.encoder.parameters(), *self._classifier.parameters()]
        own = recipe.model_copy(update=_OPTIMISER | {"lr": recipe.classify_lr})
        self._optimisers = Optimisers(weights, own, device, graphed=False)
        network.train()

    @property
    def weights(self) -> Mapping[str, Tensor]:
        return self._network.encoder.state_dict()

    def step(self, number: int) -> Tensor:
        epoch, place = divmod(number, self._steps_in_epoch)
        order = np.random.default_rng([self._seed, epoch]).permutation(
            sum(self._loader.class_sizes)
        )
        positions = np.array_split(order, self._steps_in_epoch)[place].astype(np.int32)
        random, device = np.random.default_rng([self._seed, epoch, place + 1]), self._network.device
        random_generator(device).manual_seed(int(random.integers(2**32)))  # for dropout
        batch = self._loader.load_rows(positions, random)
        inputs = self._loader.inputs(batch)
        with torch.autocast(device.type, torch.bfloat16) if self._bf16 else nullcontext():
            features = self._network.encode(inputs)
        loss = self._classifier(features.float(), batch.classes)
        self._optimisers.scale_rate(warm_cosine(number, self.steps, _WARM_UP))
        self._optimisers.zero_grad()
        loss.backward()
        self._optimisers.step()
        return loss.detach()

    def state(self) -> dict[str, Tensor]:
        return self._optimisers.state() | self._classifier.state_dict(prefix=_CLASSIFIER)

    def load_state(self, weights: Mapping[str, Tensor], state: dict[str, Tensor]) -> None:
        self._network.encoder.load_state_dict(weights)
        self._classifier.load_state_dict(take_named(state, _CLASSIFIER))
        self._optimisers.load_state(state)

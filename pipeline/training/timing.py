"""Timing a trial on this machine, from a few steps of each kind of its work."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from ...models.network import Network, split_episode
from ..data.names import Split
from ..data.pack import Pack
from ..data.sampling import EpisodeShape
from .config import TrialConfig
from .encoder_store import EncoderStore
from .evaluation import final_task
from .features import pack_preprocessing
from .optimiser import Optimisers
from .phases.base import TrialParts
from .phases.tuning import FineTuningPhase
from .scoring import query_labels

_ENCODED = 8  # images, to time the encoder by
_LARGE = 200  # pixels, from which a quarter as many images are enough
_FORWARDS_IN_A_STEP = 3  # a backward pass takes about two
_LEAST_SECONDS = 0.05  # for which a piece of work is repeated


class Cost(NamedTuple):
    """The seconds that one worker takes. Work whose result is stored already costs none."""

    training: float  # the episodes, and the scores on the validation classes
    reading: float  # a score on the test classes
    encoding: float = 0  # storing a pretrained encoder's features, which all trials share
    tuning: float = 0  # fine-tuning or classifying, which trials with the same settings share


@contextmanager
def threads(count: float) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, int(count)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def time_trial(
    config: TrialConfig, pack: Pack, cache: Path, device: torch.device, tunes: bool = True
) -> Cost:
    """Time a trial. Without `tunes`, any fine-tuning is left out, which is quicker."""
    task, recipe, splits = config.task, config.recipe, pack.manifest.splits
    size = pack.manifest.size
    network = Network(config.method, size, config.pinned).to(device)
    images = torch.rand(_ENCODED if size < _LARGE else _ENCODED // 4, 3, size, size, device=device)
    with torch.no_grad():
        features = network.eval().encode(images)
        encoding = _seconds(lambda: network.encode(images).sum(), is_warm=True) / len(images)

    def scoring(split: Split, shape: EpisodeShape, episodes: int) -> float:
        support, queries = split_episode(_repeated(features, shape.images), shape.counts)
        head = network.eval().head
        with torch.no_grad():
            prepared = head.prepare_queries(queries)
            each = _seconds(lambda: head.compare(head.prepare_support(support), prepared).sum())
        is_stored = network.frozen_encoder and split == "val"
        encoded = 0 if is_stored else min(sum(splits[split].counts), episodes * shape.images)
        return episodes * each + encoded * encoding

    episodes = recipe.budget(network.parameter_count())
    validation = scoring("val", task.shape(pack, "val"), task.val_episodes)
    training = episodes * _step_seconds(
        network, config, features if network.frozen_encoder else images
    )
    shape, testing = final_task(task, recipe.protocol, pack)
    cost = Cost(
        training + math.ceil(episodes / recipe.eval_every) * validation,
        scoring("test", shape, testing.episodes * testing.repeats),
    )
    if not (encoder := network.frozen_encoder):
        passes = _FORWARDS_IN_A_STEP * recipe.classify_epochs * sum(splits["train"].counts)
        return cost._replace(tuning=passes * encoding)
    store = EncoderStore(encoder, pack_preprocessing(pack, recipe.eval_view), pack, cache, device)
    missing = store.missing_images("train") + store.missing_images("val")
    if not recipe.fine_tunes or not tunes:
        return cost._replace(encoding=missing * encoding)
    no_loader = cast(Any, None)
    tuning = FineTuningPhase(TrialParts(config, network, no_loader, store, "", cache))
    mirrored = tuning.missing_mirror_images()
    return cost._replace(encoding=(missing + mirrored) * encoding, tuning=tuning.seconds(_seconds))


def image_seconds(config: TrialConfig, size: int, device: torch.device) -> float:
    """Time the training for one image, without a pack."""
    network = Network(config.method, size).to(device)
    images = torch.rand(1, 3, size, size, device=device)
    return _step_seconds(network, config, images) / config.recipe.shape.images


def _step_seconds(network: Network, config: TrialConfig, examples: Tensor) -> float:
    if not network.parameter_count():
        return 0.0
    shape, device = config.recipe.shape, network.device
    inputs = _repeated(examples, shape.images)
    optimisers = Optimisers(list(network.train().parameters()), config.recipe, device, False)

    def step() -> Tensor:
        for objective in network.head.objectives():
            features = inputs if network.frozen_encoder else network.encode(inputs)
            loss = objective(*split_episode(features, shape.counts), query_labels(shape, device))
            if network.has_loss_on_batch:
                loss = loss + network.trial_loss_on_batch(inputs, features, shape.way)
            if loss.requires_grad:
                loss.backward()
            optimisers.step()
        return loss

    return _seconds(step)


def _repeated(rows: Tensor, count: int) -> Tensor:
    return rows[torch.arange(count, device=rows.device) % len(rows)]


def _seconds(work: Callable[[], Tensor], is_warm: bool = False) -> float:
    """Time some work, after a first run that warms it up. Reading the result waits for a GPU."""
    if not is_warm:
        work().item()
    began, runs = time.perf_counter(), 0
    while not runs or time.perf_counter() - began < _LEAST_SECONDS:
        work().item()
        runs += 1
    return (time.perf_counter() - began) / runs

"""About how long a comparison's work takes, from a step of each method on this machine."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...models.network import Network, split_episode
from ..data.names import Split
from ..data.pack import Pack
from ..data.sampling import EpisodeShape
from ..training.config import TrialConfig
from ..training.evaluation import final_task
from ..training.optimiser import Optimisers
from ..training.scoring import query_labels
from ..training.training_record import episode_budget
from .state import CellProgress

_SECONDS_BETWEEN_JOBS = 1.0
_ENCODED = 8  # images, to time the encoder by
# Of a drawn trial's budget, on average. The first two trials of a search are never pruned.
_SHARE_TRAINED, _UNPRUNED = {"none": 1.0, "asha": 0.6, "strict": 0.4}, 2


class Cost(NamedTuple):
    """Seconds of one worker."""

    trial: float
    reading: float


def measure(config: TrialConfig, pack: Pack, device: torch.device) -> Cost:
    network = Network(config.method, pack.manifest.size, config.pinned).to(device)
    task, recipe, splits = config.task, config.recipe, pack.manifest.splits
    size = pack.manifest.size
    images = torch.rand(_ENCODED, 3, size, size, device=device)
    with torch.no_grad():
        features = network.eval().encode(images)
        encoding = _seconds(lambda: network.encode(images).sum()) / _ENCODED

    def scoring(split: Split, shape: EpisodeShape, episodes: int) -> float:
        support, queries = split_episode(_repeated(features, shape.images), shape.counts)
        head = network.eval().head
        with torch.no_grad():
            prepared = head.prepare_queries(queries)
            each = _seconds(lambda: head.compare(head.prepare_support(support), prepared).sum())
        is_stored = network.frozen_encoder and split == "val"
        encoded = 0 if is_stored else min(sum(splits[split].counts), episodes * shape.images)
        return episodes * each + encoded * encoding

    episodes = episode_budget(recipe, network.parameter_count())
    shape, testing = final_task(task, recipe.protocol, pack)
    reading = scoring("test", shape, testing.episodes * testing.repeats)
    validation = scoring("val", task.shape(pack, "val"), task.val_episodes)
    tuning = bool(recipe.tune_blocks) * recipe.tune_epochs * sum(splits["train"].counts) * encoding
    inputs = _repeated(features if network.frozen_encoder else images, recipe.shape.images)
    training = episodes * _step_seconds(network, config, inputs)
    return Cost(tuning + training + math.ceil(episodes / recipe.eval_every) * validation, reading)


def _step_seconds(network: Network, config: TrialConfig, inputs: Tensor) -> float:
    if not network.parameter_count():
        return 0.0
    shape, device = config.recipe.shape, network.device
    optimisers = Optimisers(list(network.train().parameters()), config.recipe, device, False)

    def step() -> Tensor:
        for objective in network.head.objectives():
            features = inputs if network.frozen_encoder else network.encode(inputs)
            loss = objective(*split_episode(features, shape.counts), query_labels(shape, device))
            if loss.requires_grad:
                loss.backward()
            optimisers.step()
        return loss

    return _seconds(step)


def _repeated(rows: Tensor, count: int) -> Tensor:
    return rows[torch.arange(count, device=rows.device) % len(rows)]


def _seconds(work: Callable[[], Tensor]) -> float:
    """Of its second run. Reading the result waits for a GPU."""
    work().item()
    began = time.perf_counter()
    work().item()
    return time.perf_counter() - began


def seconds_left(cell: CellProgress, costs: Sequence[Cost], trials: int, pruning: str) -> float:
    """`costs` are of some of the cell's settings, which stand for all."""
    trial, reading = (sum(each) / len(costs) for each in zip(*costs, strict=True))
    drawn = min(cell.search.share, max(0, trials - _UNPRUNED))
    searching = cell.search.share - drawn * (1 - _SHARE_TRAINED[pruning])
    trained = searching + cell.final_runs.share
    return trained * trial + cell.readings * reading + cell.remaining * _SECONDS_BETWEEN_JOBS

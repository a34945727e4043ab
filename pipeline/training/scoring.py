"""Scoring a network on episodes. Each image is encoded once, however many episodes it is in."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...models.errors import FewsweepError
from ...models.heads.base import Support
from ...models.network import Network, split_episode
from ...models.preprocessing import Preprocessing
from ..data.pack import SplitRows
from ..data.progress import ENCODING, SCORING, ProgressCallback, no_progress
from ..data.sampling import EpisodeShape, Indices
from .feature_table import FeatureTable, has_room
from .scores import Score
from .temperature import fit_temperature

_KEPT_LOGITS = 1 << 18  # for calibration


class Diverged(FewsweepError):
    """A loss or a score is no longer a finite number."""


class EpisodeResults(NamedTuple):
    """How a network did on some episodes."""

    shape: EpisodeShape
    hits: NDArray[np.float64]  # [episodes, way]: each class's queries that were labelled right
    logits: Tensor  # [episodes, queries, way], of the first episodes
    transductive: bool = False

    @property
    def score(self) -> Score:
        accuracies = self.hits.sum(1) / (self.shape.way * self.shape.queries)
        return Score.of(accuracies.tolist(), *self.shape, self.transductive)

    def temperature(self) -> float:
        labels = query_labels(self.shape, self.logits.device).repeat(len(self.logits))
        return fit_temperature(self.logits.flatten(0, 1), labels)


def encode(network: Network, preprocessing: Preprocessing, rows: NDArray[Any]) -> Tensor:
    """Compute a head's features from pixels, or from a frozen encoder's stored features."""
    given = torch.from_numpy(rows).to(network.device)
    if network.frozen_encoder and given.is_floating_point():
        return network.frozen_encoder.whiten(given.permute(0, 3, 1, 2))
    return network.encode(preprocessing.evaluation_view(given))


@torch.no_grad()
def encoded_table(
    network: Network,
    preprocessing: Preprocessing,
    images: SplitRows,
    positions: Indices,
    progress: ProgressCallback = no_progress,
) -> FeatureTable:
    def batches() -> Iterator[Tensor]:
        for start in range(0, len(positions), step := preprocessing.batch_size):
            yield encode(network, preprocessing, images.take(positions[start : start + step]))
            progress(ENCODING, min(start + step, len(positions)), len(positions))

    return FeatureTable(batches(), len(positions))


def query_labels(shape: EpisodeShape, device: torch.device) -> Tensor:
    return torch.arange(shape.way * shape.queries, device=device) // shape.queries


@torch.no_grad()
def score_episodes(
    network: Network,
    preprocessing: Preprocessing,
    images: SplitRows,
    episodes: Indices,
    shape: EpisodeShape,
    progress: ProgressCallback = no_progress,
) -> EpisodeResults:
    """Score episodes in evaluation mode, where no query's score depends on another.

    The network is left in that mode.
    """
    network.eval()
    is_used = np.zeros(len(images), bool)
    is_used[episodes] = True
    used, places = np.flatnonzero(is_used).astype(np.int32), np.cumsum(is_used) - 1
    features = encoded_table(network, preprocessing, images, used, progress)
    prepared = _prepared_queries(network, features, preprocessing.batch_size)

    def logits(episode: int) -> Tensor:
        rows = torch.from_numpy(places[episodes[episode]])
        support, queries = rows.tensor_split([shape.way * shape.shot])
        classes = network.head.prepare_support(Support(features[support], shape.counts))
        return network.head.compare(classes, prepared(queries))

    return _score_each(logits, len(episodes), shape, network.device, progress)


@torch.no_grad()
def score_transductively(
    network: Network,
    preprocessing: Preprocessing,
    images: SplitRows,
    episodes: Indices,
    shape: EpisodeShape,
    progress: ProgressCallback = no_progress,
) -> EpisodeResults:
    """Score with batch norm's statistics taken from each episode, so queries inform one another."""
    network = copy.deepcopy(network).train()  # its stored statistics would be overwritten
    for module in network.modules():
        if isinstance(module, nn.Dropout | nn.Dropout1d | nn.Dropout2d):
            module.eval()

    def logits(episode: int) -> Tensor:
        features = encode(network, preprocessing, images.take(episodes[episode]))
        return network.head(*split_episode(features, shape.counts))

    results = _score_each(logits, len(episodes), shape, network.device, progress)
    return results._replace(transductive=True)


def _score_each(
    logits_of: Callable[[int], Tensor],
    count: int,
    shape: EpisodeShape,
    device: torch.device,
    progress: ProgressCallback,
) -> EpisodeResults:
    labels = query_labels(shape, device)
    # Filled in place: a small tensor kept from each episode would fragment the heap.
    hits = torch.empty(count, shape.way, dtype=torch.float64, device=device)
    stored_count = min(count, max(1, _KEPT_LOGITS // (len(labels) * shape.way)))
    first = torch.empty(stored_count, len(labels), shape.way, device=device)
    for episode in range(count):
        logits = logits_of(episode)
        right = (logits.argmax(1) == labels).view(shape.way, -1).sum(1, dtype=torch.float64)
        hits[episode] = right.where(logits.isfinite().all(), torch.nan)
        if episode < stored_count:
            first[episode] = logits
        progress(SCORING, episode + 1, count)
    if hits.isnan().any():
        raise Diverged("The network's scores are not finite numbers. Try a lower lr.")
    return EpisodeResults(shape, hits.cpu().numpy(), first)


def _prepared_queries(
    network: Network, features: FeatureTable, step: int
) -> Callable[[Tensor], Tensor]:
    """Make a look-up of prepared queries by row. They are prepared once if that fits in memory."""
    prepare = network.head.prepare_queries
    if not has_room(network.device, prepare(features[:1]).nbytes * len(features)):
        return lambda rows: prepare(features[rows])
    batches = (prepare(features[start : start + step]) for start in range(0, len(features), step))
    return FeatureTable(batches, len(features)).__getitem__

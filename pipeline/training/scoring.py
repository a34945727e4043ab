"""Scoring a network on episodes. Each image is encoded once, however many episodes have it."""

import copy
import math
import os
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...models.errors import FewsweepError
from ...models.heads.base import Support
from ...models.network import Network, split_episode
from ...models.preprocessing import Preprocessing
from ..data.episodes import is_grouped
from ..data.names import Split
from ..data.pack import Pack, SplitRows
from ..data.progress import ENCODING, SCORING, ProgressCallback, no_progress
from ..data.sampling import EpisodeShape, Indices
from .batches import fits_on
from .process import random_generator
from .scores import Score, class_interval, half_interval

# Kept back from the true class, so that faultless episodes do not give certainty.
_SMOOTHING = 1e-3
_RANGE = math.log(1e4)  # either side of the logits' own spread
_HALVINGS = 16

_CPU_BYTES = 1 << 30

_KEPT_LOGITS = 1 << 18  # for calibration


def fit_temperature(logits: Tensor, labels: Tensor, smoothing: float = _SMOOTHING) -> float:
    """Find the T at which softmax(logits / T) has the least cross-entropy. Logits are [n, way].

    The loss is convex in 1 / T, so the sign of its slope is bisected.
    """
    centred = logits - logits.mean(1, keepdim=True)
    if not (spread := centred.std().item()):
        return 1.0
    wanted = (1 - smoothing) * centred.gather(1, labels[:, None]).mean() / spread
    columns = (centred / spread).T.contiguous()  # a softmax over a short last axis is slow
    low, high = -_RANGE, _RANGE
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        expected = ((columns * math.exp(middle)).softmax(0) * columns).sum(0).mean()
        low, high = (low, middle) if expected > wanted else (middle, high)
    return spread * math.exp(-(low + high) / 2)


def episode_classes(episodes: Indices, shape: EpisodeShape, class_sizes: Sequence[int]) -> Indices:
    """Find the places of each episode's classes in their split: [episodes, way]."""
    first_examples = episodes[:, : shape.way * shape.shot : shape.shot]
    return np.searchsorted(np.cumsum(class_sizes), first_examples, "right").astype(np.int32)


def class_accuracies(
    hits: NDArray[np.float64], episodes: Indices, shape: EpisodeShape, class_sizes: Sequence[int]
) -> NDArray[np.float64]:
    """Compute the accuracy of each class that was drawn, in order, from hits [episodes, way]."""
    classes = episode_classes(episodes, shape, class_sizes).ravel()
    drawn = np.bincount(classes)
    return np.bincount(classes, hits.ravel())[drawn > 0] / (drawn[drawn > 0] * shape.queries)


def score_of(
    hits: NDArray[np.float64],
    episodes: Indices,
    shape: EpisodeShape,
    class_sizes: Sequence[int],
    grouped: bool,
    transductive: bool = False,
) -> Score:
    """Make the score of some episodes from their hits [episodes, way]."""
    accuracies = (hits.sum(1) / (shape.way * shape.queries)).tolist()
    accuracy = statistics.fmean(accuracies)
    by_class = class_accuracies(hits, episodes, shape, class_sizes).tolist()
    asked = int(np.count_nonzero(np.bincount(episodes[:, shape.way * shape.shot :].ravel())))
    return Score(
        accuracy=accuracy,
        ci95=half_interval(accuracies),
        **shape._asdict(),
        episodes=len(episodes),
        transductive=transductive,
        interval=class_interval(accuracy, by_class, asked),
        grouped=grouped,
    )


def has_room(device: torch.device, size: int) -> bool:
    return size <= _CPU_BYTES if device.type == "cpu" else fits_on(device, size)


class FeatureTable:
    """Features on the device if there is room, and else in a temporary file that is mapped."""

    def __init__(self, batches: Iterable[Tensor], count: int) -> None:
        filled = 0
        for batch in batches:
            if not filled:
                self._device, self._rows = batch.device, _empty_rows(batch, count)
            self._rows[filled : filled + len(batch)] = batch
            filled += len(batch)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        """Fetch rows by numbers that are on the CPU, without waiting for a GPU."""
        if isinstance(rows, Tensor):
            rows = rows.to(self._rows.device, non_blocking=True)
        return self._rows[rows].to(self._device)


def _empty_rows(batch: Tensor, count: int) -> Tensor:
    """Allocate `count` rows, laid out in memory as the batch's are, which heads read quickest."""
    row = torch.empty_like(batch[0], device="cpu")
    shape, strides = (count, *row.shape), (row.numel(), *row.stride())
    if has_room(batch.device, count * row.nbytes):
        return batch.new_empty_strided(shape, strides)
    with tempfile.TemporaryFile() as file:
        # Claimed now, because a mapped write to a full disk would kill the process.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, count * row.nbytes)
        mapped = np.memmap(file, np.uint8, "w+", shape=count * row.nbytes)
    return torch.from_numpy(mapped).view(row.dtype).as_strided(shape, strides)


class Diverged(FewsweepError):
    """A loss or a score is no longer a finite number."""


class EpisodeResults(NamedTuple):
    """How a network did on some episodes."""

    hits: NDArray[np.float64]  # [episodes, way]: each class's queries that were labelled right
    episodes: Indices
    shape: EpisodeShape
    logits: Tensor  # [episodes, queries, way], of the first episodes
    transductive: bool = False

    def score(self, pack: Pack, split: Split) -> Score:
        """Make the score, given the split that the episodes were drawn from."""
        sizes, grouped = pack.manifest.splits[split].counts, is_grouped(pack, split, self.shape)
        return score_of(self.hits, self.episodes, self.shape, sizes, grouped, self.transductive)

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
    """Score episodes in evaluation mode, in which the network is left."""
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

    def alone(rows: Tensor) -> Tensor:
        support = Support(features[first[: shape.way * shape.shot]], shape.counts)
        return network.head(support, features[rows])

    def encoded(rows: Tensor) -> Tensor:
        return encode(network, preprocessing, images.take(used[rows.numpy()]))

    results = _score_each(logits, episodes, shape, network.device, progress)
    # The tests cover the built-in methods. A user's may be transductive without saying so.
    first = torch.from_numpy(places[episodes[0]])
    asked = first[shape.way * shape.shot :]
    is_transductive = network.transductive or (
        network.is_users
        and (
            _mixes_rows(alone, asked, network.device)
            or _mixes_rows(encoded, asked[:: shape.queries][:4], network.device)
        )
    )
    return results._replace(transductive=is_transductive)


def _mixes_rows(compute: Callable[[Tensor], Tensor], rows: Tensor, device: torch.device) -> bool:
    """Say whether the result for the first half of the rows changes with the other half."""
    half = len(rows) // 2
    copies = rows[torch.arange(len(rows)) % half]
    states = {
        each: each.get_state() for each in (torch.default_generator, random_generator(device))
    }

    def with_same_draws(given: Tensor) -> Tensor:
        result = compute(given)[:half].float()
        for generator, state in states.items():
            generator.set_state(state)
        return result

    usual, again, changed = map(with_same_draws, (rows, rows, copies))
    # Rounding is allowed for, and so are random numbers that are not PyTorch's.
    return bool((changed - usual).norm() > 1e-4 * usual.norm() + 3 * (again - usual).norm())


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

    results = _score_each(logits, episodes, shape, network.device, progress)
    return results._replace(transductive=True)


def _score_each(
    logits_of: Callable[[int], Tensor],
    episodes: Indices,
    shape: EpisodeShape,
    device: torch.device,
    progress: ProgressCallback,
) -> EpisodeResults:
    labels, count = query_labels(shape, device), len(episodes)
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
    return EpisodeResults(hits.cpu().numpy(), episodes, shape, first)


def _prepared_queries(
    network: Network, features: FeatureTable, step: int
) -> Callable[[Tensor], Tensor]:
    """Make a look-up of prepared queries by row. They are prepared once if that fits in memory."""
    prepare = network.head.prepare_queries
    if not has_room(network.device, prepare(features[:1]).nbytes * len(features)):
        return lambda rows: prepare(features[rows])
    batches = (prepare(features[start : start + step]) for start in range(0, len(features), step))
    return FeatureTable(batches, len(features)).__getitem__

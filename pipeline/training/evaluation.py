"""Scoring a network on episodes. Each image is encoded once, however many episodes it is in."""

import copy
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ...models.checkpoint import Model
from ...models.errors import FewsweepError, InputError, listing
from ...models.heads.base import Support
from ...models.images import Pixels
from ...models.network import Network
from ...models.preprocessing import Preprocessing
from ..data.episodes import Episodes, warn_of_small_classes
from ..data.names import Split
from ..data.pack import Pack, SplitImages
from ..data.sampling import EpisodeShape, Indices
from .results import Score
from .state import training_record

log = logging.getLogger(__name__)

# Input pixels in one batch, and the most memory spent on keeping prepared queries.
_BATCH_PIXELS = 64 * 84 * 84
_PREPARED_BYTES = 1 << 30


class Diverged(FewsweepError):
    """A loss or a score is no longer a finite number."""


def batch_size(preprocessing: Preprocessing) -> int:
    return max(1, _BATCH_PIXELS // preprocessing.size**2)


def encode(network: Network, preprocessing: Preprocessing, pixels: Pixels) -> Tensor:
    images = torch.from_numpy(pixels).to(network.device)
    return network.encode(preprocessing.evaluation_view(images))


def query_labels(shape: EpisodeShape, device: torch.device) -> Tensor:
    return torch.arange(shape.way * shape.queries, device=device) // shape.queries


@torch.no_grad()
def score_episodes(
    network: Network,
    preprocessing: Preprocessing,
    images: SplitImages,
    episodes: Indices,
    shape: EpisodeShape,
) -> Score:
    """Leaves the network in evaluation mode, where no query's score depends on another."""
    network.eval()
    used, places = np.unique(episodes, return_inverse=True)
    step = batch_size(preprocessing)
    batches = (images.take(used[start : start + step]) for start in range(0, len(used), step))
    features = torch.cat([encode(network, preprocessing, pixels) for pixels in batches])
    prepared = _prepared_queries(network, features, step)

    rows = torch.from_numpy(places).to(network.device)

    def logits(episode: int) -> Tensor:
        support, queries = rows[episode].tensor_split([shape.way * shape.shot])
        classes = network.head.prepare_support(Support(features[support], shape.counts))
        return network.head.compare(classes, prepared(queries))

    return Score.of(_accuracies(logits, len(rows), query_labels(shape, network.device)), *shape)


@torch.no_grad()
def score_transductively(
    network: Network,
    preprocessing: Preprocessing,
    images: SplitImages,
    episodes: Indices,
    shape: EpisodeShape,
) -> Score:
    """Batch norm takes its statistics from each episode, so the queries inform one another."""
    network = copy.deepcopy(network).train()  # its stored statistics would be overwritten
    for module in network.modules():
        if isinstance(module, nn.Dropout | nn.Dropout1d | nn.Dropout2d):
            module.eval()

    def logits(episode: int) -> Tensor:
        pixels = torch.from_numpy(images.take(episodes[episode])).to(network.device)
        return network(preprocessing.evaluation_view(pixels), shape.counts)

    accuracies = _accuracies(logits, len(episodes), query_labels(shape, network.device))
    return Score.of(accuracies, *shape, transductive=True)


def _accuracies(logits_of: Callable[[int], Tensor], count: int, labels: Tensor) -> list[float]:
    # Filled in place: a small tensor kept from each episode would fragment the heap.
    values = torch.empty(count, dtype=torch.float64, device=labels.device)
    for episode in range(count):
        logits = logits_of(episode)
        accuracy = (logits.argmax(1) == labels).double().mean()
        values[episode] = accuracy.where(logits.isfinite().all(), torch.nan)
    if values.isnan().any():
        raise Diverged("The network's scores are not finite numbers. Try a lower lr.")
    return values.tolist()


def _prepared_queries(network: Network, features: Tensor, step: int) -> Callable[[Tensor], Tensor]:
    """Looks up queries by their rows in `features`: prepared once if that fits, else each time."""
    prepare = network.head.prepare_queries
    if prepare(features[:1]).nbytes * len(features) > _PREPARED_BYTES:
        return lambda rows: prepare(features[rows])
    table = torch.cat([prepare(batch) for batch in features.split(step)])
    return lambda rows: table[rows]


def seen_classes(model: Model, pack: Pack, split: Split) -> list[str]:
    """The classes that the split holds out, and that the model met in another pack's splits."""
    record = training_record(model.card)
    met = {
        "train": [],
        "val": record.train_classes,
        "test": record.train_classes + record.val_classes,
    }
    return sorted(set(pack.manifest.splits[split].classes).intersection(met[split]))


def _warn_of_mismatch(model: Model, pack: Pack, split: Split) -> None:
    if seen := seen_classes(model, pack, split):
        log.warning(
            "The model was trained or chosen on %d of these %d %s classes, so this is not an "
            "accuracy on new classes: %s.",
            len(seen),
            len(pack.manifest.splits[split].classes),
            split,
            listing(seen, 3),
        )
    if model.card.preprocessing.crop != pack.manifest.crop:
        log.warning(
            "Only one of this pack and the model's was made with --crop, which lowers accuracy."
        )


def evaluate(
    model: Model,
    pack: Pack,
    split: Split,
    shape: EpisodeShape,
    *,
    episodes: int,
    seed: int,
    repeats: int = 1,
    transductive: bool = False,
    cache: Path,
) -> Score:
    """Score `repeats` series of `episodes`, drawn from consecutive seeds, as one."""
    preprocessing = model.card.preprocessing
    if pack.manifest.stored_size != preprocessing.stored_size:
        raise InputError(
            f"The model takes {preprocessing.size} px images, and {pack.folder} was packed at "
            f"{pack.manifest.size}. Pack the images with --size {preprocessing.size}."
        )
    series = [Episodes(pack, split, shape, seed + repeat, cache) for repeat in range(repeats)]
    warn_of_small_classes(pack, split, shape)
    _warn_of_mismatch(model, pack, split)
    rows = np.concatenate([one.first(episodes) for one in series])
    score = score_transductively if transductive else score_episodes
    return score(model.network, preprocessing, SplitImages(pack, split), rows, shape)

"""Scoring a network on episodes. Each image is encoded once, however many episodes it is in."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...models.checkpoint import Model
from ...models.errors import FewsweepError, InputError
from ...models.heads.base import Support
from ...models.network import Network
from ...models.preprocessing import Preprocessing
from ..data.episodes import Episodes, warn_of_small_classes
from ..data.images import Pixels
from ..data.pack import Pack, SplitImages
from ..data.sampling import EpisodeShape, Indices
from ..data.splits import Split
from .results import Score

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
    labels = query_labels(shape, network.device)
    accuracies = []
    for episode in torch.from_numpy(places).to(network.device):
        support, queries = episode.tensor_split([shape.way * shape.shot])
        classes = network.head.prepare_support(Support(features[support], shape.counts))
        logits = network.head.compare(classes, prepared(queries))
        correct = (logits.argmax(1) == labels).double().mean()
        accuracies.append(correct.where(logits.isfinite().all(), torch.nan))
    values = torch.stack(accuracies)
    if values.isnan().any():
        raise Diverged("The network's scores are not finite numbers. Try a lower lr.")
    return Score.of(values.tolist(), *shape)


def _prepared_queries(network: Network, features: Tensor, step: int) -> Callable[[Tensor], Tensor]:
    """Looks up queries by their rows in `features`: prepared once if that fits, else each time."""
    prepare = network.head.prepare_queries
    if prepare(features[:1]).nbytes * len(features) > _PREPARED_BYTES:
        return lambda rows: prepare(features[rows])
    table = torch.cat([prepare(batch) for batch in features.split(step)])
    return lambda rows: table[rows]


def evaluate(
    model: Model,
    pack: Pack,
    split: Split,
    shape: EpisodeShape,
    *,
    episodes: int,
    seed: int,
    repeats: int = 1,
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
    rows = np.concatenate([one.first(episodes) for one in series])
    return score_episodes(model.network, preprocessing, SplitImages(pack, split), rows, shape)

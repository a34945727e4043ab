"""Scoring a network on episodes. Each image is encoded once, however many episodes it is in."""

import copy
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...models.checkpoint import Model
from ...models.errors import FewsweepError, InputError, listing
from ...models.heads.base import Support
from ...models.network import Network, split_episode
from ...models.preprocessing import Preprocessing
from ..data.episodes import Episodes, warn_of_small_classes
from ..data.names import Split
from ..data.pack import Pack, ShrunkImages, SplitRows
from ..data.plan import Progress, no_progress
from ..data.sampling import EpisodeShape, Indices
from .calibration import fit_temperature
from .features import network_inputs
from .overlap import overlap
from .results import Score
from .state import training_record

log = logging.getLogger(__name__)

# The most memory spent on keeping prepared queries, and the most logits kept for calibration.
_PREPARED_BYTES = 1 << 30
_KEPT_LOGITS = 1 << 18
_CALIBRATION_SHOTS, _CALIBRATION_QUERIES, _CALIBRATION_EPISODES = {1, 2, 5, 10}, 3, 200


class Diverged(FewsweepError):
    """A loss or a score is no longer a finite number."""


class Outcome(NamedTuple):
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
    """From pixels, or from a frozen encoder's stored features."""
    given = torch.from_numpy(rows).to(network.device)
    if network.frozen and given.is_floating_point():
        return network.frozen.whiten(given.permute(0, 3, 1, 2))
    return network.encode(preprocessing.evaluation_view(given))


def query_labels(shape: EpisodeShape, device: torch.device) -> Tensor:
    return torch.arange(shape.way * shape.queries, device=device) // shape.queries


@torch.no_grad()
def score_episodes(
    network: Network,
    preprocessing: Preprocessing,
    images: SplitRows,
    episodes: Indices,
    shape: EpisodeShape,
) -> Outcome:
    """Leaves the network in evaluation mode, where no query's score depends on another."""
    network.eval()
    used, places = np.unique(episodes, return_inverse=True)
    step = preprocessing.batch_size
    batches = (images.take(used[start : start + step]) for start in range(0, len(used), step))
    features = torch.cat([encode(network, preprocessing, batch) for batch in batches])
    prepared = _prepared_queries(network, features, step)

    rows = torch.from_numpy(places).to(network.device)

    def logits(episode: int) -> Tensor:
        support, queries = rows[episode].tensor_split([shape.way * shape.shot])
        classes = network.head.prepare_support(Support(features[support], shape.counts))
        return network.head.compare(classes, prepared(queries))

    return _outcome(logits, len(rows), shape, network.device)


@torch.no_grad()
def score_transductively(
    network: Network,
    preprocessing: Preprocessing,
    images: SplitRows,
    episodes: Indices,
    shape: EpisodeShape,
) -> Outcome:
    """Batch norm takes its statistics from each episode, so the queries inform one another."""
    network = copy.deepcopy(network).train()  # its stored statistics would be overwritten
    for module in network.modules():
        if isinstance(module, nn.Dropout | nn.Dropout1d | nn.Dropout2d):
            module.eval()

    def logits(episode: int) -> Tensor:
        features = encode(network, preprocessing, images.take(episodes[episode]))
        return network.head(*split_episode(features, shape.counts))

    return _outcome(logits, len(episodes), shape, network.device)._replace(transductive=True)


def _outcome(
    logits_of: Callable[[int], Tensor], count: int, shape: EpisodeShape, device: torch.device
) -> Outcome:
    labels = query_labels(shape, device)
    # Filled in place: a small tensor kept from each episode would fragment the heap.
    hits = torch.empty(count, shape.way, dtype=torch.float64, device=device)
    kept = min(count, max(1, _KEPT_LOGITS // (len(labels) * shape.way)))
    first = torch.empty(kept, len(labels), shape.way, device=device)
    for episode in range(count):
        logits = logits_of(episode)
        right = (logits.argmax(1) == labels).view(shape.way, -1).sum(1, dtype=torch.float64)
        hits[episode] = right.where(logits.isfinite().all(), torch.nan)
        if episode < kept:
            first[episode] = logits
    if hits.isnan().any():
        raise Diverged("The network's scores are not finite numbers. Try a lower lr.")
    return Outcome(shape, hits.cpu().numpy(), first)


def _prepared_queries(network: Network, features: Tensor, step: int) -> Callable[[Tensor], Tensor]:
    """Looks up queries by their rows in `features`: prepared once if that fits, else each time."""
    prepare = network.head.prepare_queries
    if prepare(features[:1]).nbytes * len(features) > _PREPARED_BYTES:
        return lambda rows: prepare(features[rows])
    table = torch.cat([prepare(batch) for batch in features.split(step)])
    return lambda rows: table[rows]


def model_inputs(
    model: Model, pack: Pack, split: Split, cache: Path, progress: Progress = no_progress
) -> SplitRows:
    """A pack's images are shrunk for a model that takes smaller ones, but never enlarged."""
    preprocessing = model.card.preprocessing
    if pack.manifest.stored_size < preprocessing.stored_size:
        raise InputError(
            f"The model takes {preprocessing.size} px images, and {pack.folder} was packed at "
            f"{pack.manifest.size}. Pack the images with --size {preprocessing.size}."
        )
    if pack.manifest.stored_size > preprocessing.stored_size:
        return ShrunkImages(pack, split, preprocessing.stored_size)
    return network_inputs(model.network, preprocessing, pack, split, cache, progress)


def calibrated(model: Model, pack: Pack, cache: Path) -> Model:
    """With a temperature for other shots too, where a head's logits lie closer or further apart."""
    card, recipe = model.card, training_record(model.card).recipe
    images, temperatures = model_inputs(model, pack, "val", cache), {recipe.shot: card.temperature}
    for shot in sorted(_CALIBRATION_SHOTS - {recipe.shot}):
        shape = EpisodeShape(recipe.way, shot, min(recipe.queries, _CALIBRATION_QUERIES))
        if shape.fits(pack.manifest.splits["val"].counts):
            rows = Episodes(pack, "val", shape, recipe.eval_seed, cache).first(
                _CALIBRATION_EPISODES
            )
            outcome = score_episodes(model.network, card.preprocessing, images, rows, shape)
            temperatures[shot] = outcome.temperature()
    return Model(model.network, card.model_copy(update={"temperatures": temperatures}))


def _warn_of_mismatch(model: Model, pack: Pack, split: Split) -> None:
    seen, contents = overlap(model.card, pack, split), pack.manifest.splits[split]
    if seen.classes:
        log.warning(
            "The model was trained or chosen on %d of these %d %s classes, so this is not an "
            "accuracy on new classes: %s.",
            len(seen.classes),
            len(contents.classes),
            split,
            listing(seen.classes, 3),
        )
    if seen.images:
        message = "The model was trained or chosen on %s of these %s %s images."
        log.warning(message, f"{seen.images:,}", f"{sum(contents.counts):,}", split)
    preprocessing = model.card.preprocessing
    if preprocessing.crop != pack.manifest.crop:
        log.warning(
            "The model's pack was made %s --crop, and this one %s it, which changes accuracy.",
            *(("with", "without") if preprocessing.crop else ("without", "with")),
        )
    if preprocessing.size != pack.manifest.size:
        message = "This pack's %d px images are shrunk to the model's %d px."
        log.warning(message, pack.manifest.size, preprocessing.size)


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
    progress: Progress = no_progress,
) -> Score:
    """Score `repeats` series of `episodes`, drawn from consecutive seeds, as one."""
    series = [Episodes(pack, split, shape, seed + repeat, cache) for repeat in range(repeats)]
    images = model_inputs(model, pack, split, cache, progress)
    warn_of_small_classes(pack, split, shape)
    _warn_of_mismatch(model, pack, split)
    rows = np.concatenate([one.first(episodes) for one in series])
    score = score_transductively if transductive else score_episodes
    return score(model.network, model.card.preprocessing, images, rows, shape).score

"""A stored model's accuracy on a split of any pack, with warnings of what would bias it."""

import logging
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...models.checkpoint import Model
from ...models.errors import InputError, listing
from ..data.episodes import Episodes, warn_of_small_classes
from ..data.names import Split
from ..data.pack import Pack
from ..data.progress import ProgressCallback, no_progress
from ..data.sampling import EpisodeShape, Indices
from .features import model_inputs
from .protocols import PROTOCOLS, Testing
from .scores import Score, TestScore
from .scoring import class_accuracies, score_episodes, score_transductively
from .settings import Task, episode_shape, episodes_worth, require_scorable
from .training_record import overlap, training_record

log = logging.getLogger(__name__)

TABLE_WAYS, TABLE_SHOTS, TABLE_QUERIES, _TABLE_EPISODES = (5, 10, 20), (1, 5), 5, 600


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
    progress: ProgressCallback = no_progress,
) -> Score:
    """Score `repeats` series of `episodes`, drawn from consecutive seeds, as one."""
    rows = scored_episodes(pack, split, shape, episodes, seed, repeats, cache)
    images = model_inputs(model, pack, split, cache, progress)
    warn_of_small_classes(pack, split, shape)
    _warn_of_mismatch(model, pack, split)
    score = score_transductively if transductive else score_episodes
    results = score(model.network, model.card.preprocessing, images, rows, shape, progress)
    return results.score(pack, split)


def scored_episodes(
    pack: Pack,
    split: Split,
    shape: EpisodeShape,
    episodes: int,
    seed: int,
    repeats: int,
    cache: Path,
) -> Indices:
    """Join `repeats` series of `episodes`, which are drawn from consecutive seeds."""
    require_scorable(episodes * repeats, shape, "--episodes or --repeats")
    seeds = range(seed, seed + repeats)
    return np.concatenate([Episodes(pack, split, shape, s, cache).first(episodes) for s in seeds])


def final_task(task: Task, protocol: str, pack: Pack) -> tuple[EpisodeShape, Testing]:
    """Return how a protocol tests. With none, these are the episodes that `promote` uses."""
    shape, testing = task.shape(pack, "test"), PROTOCOLS[protocol](task.shot).testing
    return shape if protocol == "none" else shape._replace(queries=testing.queries), testing


def read_test_classes(model: Model, pack: Pack, cache: Path) -> TestScore:
    """Score a model for a final table. Models of one task get the very same episodes."""
    began, record = time.perf_counter(), training_record(model.card)
    shape, testing = final_task(record.task, record.recipe.protocol, pack)
    seed = record.task.eval_seed
    rows = scored_episodes(pack, "test", shape, testing.episodes, seed, testing.repeats, cache)
    images = model_inputs(model, pack, "test", cache)
    warn_of_small_classes(pack, "test", shape)
    results = score_episodes(model.network, model.card.preprocessing, images, rows, shape)
    by_class = class_accuracies(results.hits, rows, shape, pack.manifest.splits["test"].counts)
    return TestScore(
        score=results.score(pack, "test"),
        by_class=tuple(by_class.round(5).tolist()),
        seconds=time.perf_counter() - began,
        parameters=model.network.total_parameters(),
    )


def by_way_and_shot(model: Model, pack: Pack, cache: Path) -> list[Score]:
    """Score the test classes at several ways and shots, if the model has stored features.

    Other models would take hours, so they get an empty list.
    """
    if model.network.frozen_encoder is None:
        return []
    task, scores = training_record(model.card).task, []
    images, queries = model_inputs(model, pack, "test", cache), min(task.queries, TABLE_QUERIES)
    for shot in sorted({*TABLE_SHOTS, task.shot}):
        widest = episode_shape("all", shot, queries, pack, "test")
        for way in [*(way for way in TABLE_WAYS if way < widest.way), widest.way]:
            shape = widest._replace(way=way)
            with suppress(InputError):  # the split, or a method of a fixed way, cannot have it
                series = Episodes(pack, "test", shape, task.eval_seed, cache)
                rows = series.first(episodes_worth(_TABLE_EPISODES, shape))
                given = (model.network, model.card.preprocessing, images, rows, shape)
                scores.append(score_episodes(*given).score(pack, "test"))
    return scores

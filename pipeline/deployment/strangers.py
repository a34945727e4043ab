"""How well a model tells an episode's classes from strangers: the split's other classes."""

import statistics
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...models.calibration import KEEP_KNOWN
from ...models.checkpoint import Model
from ...models.errors import InputError
from ..data.episodes import drawable, is_grouped
from ..data.manifest import SplitContents
from ..data.names import Split
from ..data.pack import Pack
from ..data.progress import SCORING, ProgressCallback, no_progress
from ..data.sampling import EpisodeShape, Indices
from ..training.evaluation import TABLE_QUERIES, TABLE_SHOTS, TABLE_WAYS, scored_episodes
from ..training.features import model_inputs
from ..training.scores import UnknownScore, half_interval
from ..training.scoring import encoded_table
from ..training.settings import episode_shape
from ..training.training_record import training_record
from .inference import Examples, UnknownScorer

_EPISODES, _EPISODES_ON_PIXELS = 100, 20  # for a model's card


def auroc(known: Tensor, strangers: Tensor) -> float:
    """Give the chance that a known photograph's value is above a stranger's. A tie counts half."""
    ordered, known = strangers.sort().values, known.contiguous()
    below = sum(torch.searchsorted(ordered, known, right=right).sum() for right in (False, True))
    return float(below) / (2 * len(known) * len(strangers))


def leaving_strangers(shape: EpisodeShape, pack: Pack, split: Split) -> EpisodeShape:
    """Lower the way by a third if an episode would take every class that it can have."""
    classes = int(drawable(pack, split, shape).drawn.sum())
    return shape._replace(way=max(2, 2 * classes // 3)) if shape.way == classes else shape


@torch.no_grad()
def score_unknown(
    model: Model,
    pack: Pack,
    split: Split,
    shape: EpisodeShape,
    *,
    episodes: int,
    seed: int,
    repeats: int = 1,
    keep_known: float,
    cache: Path,
    progress: ProgressCallback = no_progress,
) -> UnknownScore:
    """Score the episodes that `evaluate` does, with up to `way` classes of strangers added."""
    contents, random = pack.manifest.splits[split], np.random.default_rng(seed)
    if (classes := len(contents.classes)) <= shape.way:
        raise InputError(
            f"The {split} split has {classes} classes, so {shape.way}-way episodes leave none "
            "to be strangers. Give a lower --way, or a pack with more classes."
        )
    drawn = scored_episodes(pack, split, shape, episodes, seed, repeats, cache)
    rows = [np.concatenate([one, _strangers(one, contents, shape, random)]) for one in drawn]
    used = np.unique(np.concatenate(rows)).astype(np.int32)
    images = model_inputs(model, pack, split, cache, progress)
    features = encoded_table(model.network, model.card.preprocessing, images, used, progress)
    aurocs, kept, refused, asked = [], [], [], shape.way * shape.queries
    for done, episode in enumerate(rows, 1):
        places = torch.from_numpy(np.searchsorted(used, episode))
        support, queries = features[places].tensor_split([shape.way * shape.shot])
        verdicts = UnknownScorer(model, list(map(Examples, support.split(shape.shot))))(queries)
        known = verdicts.known(keep_known).double()
        aurocs.append(auroc(*verdicts.familiarity.tensor_split([asked])))
        kept.append(known[:asked].mean().item())
        refused.append(1 - known[asked:].mean().item())
        progress(SCORING, done, len(rows))
    return UnknownScore(
        auroc=statistics.fmean(aurocs),
        auroc_ci95=half_interval(aurocs),
        keep_known=keep_known,
        known_kept=statistics.fmean(kept),
        strangers_refused=statistics.fmean(refused),
        way=shape.way,
        shot=shape.shot,
        strangers=min(shape.way, classes - shape.way),
        episodes=len(rows),
        grouped=is_grouped(pack, split, shape),
    )


def _strangers(
    episode: Indices, contents: SplitContents, shape: EpisodeShape, random: np.random.Generator
) -> Indices:
    """Draw photographs of other classes. Like the queries, they avoid the support's groups."""
    counts, ends = contents.counts, np.cumsum(contents.counts)
    others = np.setdiff1d(np.arange(len(counts)), np.searchsorted(ends, episode, side="right"))
    chosen = [
        ends[c] - 1 - random.permutation(counts[c]) for c in random.permutation(others)[: shape.way]
    ]
    if groups := contents.groups:
        met = {groups[image] for image in episode[: shape.way * shape.shot]}
        chosen = [np.array([i for i in own if groups[i] not in met] or own) for own in chosen]
    return np.concatenate([own[: shape.queries] for own in chosen])


def unknown_on_test(model: Model, pack: Pack, cache: Path) -> UnknownScore | None:
    """Score the test classes for a model's card, at the widest way and most shots that fit."""
    task, frozen = training_record(model.card).task, model.network.frozen_encoder
    grouped = is_grouped(pack, "test", task.shape(pack, "test"))
    for shot in reversed(TABLE_SHOTS):
        every = episode_shape("all", shot, min(task.queries, TABLE_QUERIES), pack, "test")
        shape = leaving_strangers(every, pack, "test")
        shape = shape._replace(way=min(shape.way, TABLE_WAYS[-1]))
        if grouped and not is_grouped(pack, "test", shape):
            continue
        with suppress(InputError):  # the split, or a method of a fixed way, cannot have it
            return score_unknown(
                model,
                pack,
                "test",
                shape,
                episodes=_EPISODES if frozen else _EPISODES_ON_PIXELS,
                seed=task.eval_seed,
                keep_known=KEEP_KNOWN,
                cache=cache,
            )
    return None

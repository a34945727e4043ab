"""Calibrating a model on validation classes.

This fits its temperature at each shot, the correction for a class's size, and the rule for
"unknown". `models.calibration` has the form in which its card stores them.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ...models.calibration import LEVELS, Calibration, FamiliarityRule, Scores, SizeCorrection
from ...models.checkpoint import Model
from ...models.errors import InputError, listing
from ...models.heads.base import Head, Support
from ..data.episodes import Episodes
from ..data.pack import Pack, SplitRows
from ..data.progress import ProgressCallback, no_progress
from ..training.features import model_inputs
from ..training.scoring import encoded_table, fit_temperature, score_episodes
from ..training.settings import episode_shape
from ..training.training_record import overlap, training_record
from .inference import EMBEDDING_HEADS
from .strangers import auroc

_CALIBRATION_SHOTS, _CALIBRATION_QUERIES, _CALIBRATION_EPISODES = {1, 2, 5, 10}, 3, 200
# The rule for "unknown".
_WAYS = (2, 3, 5, 10, 20)
_CONTRASTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_STAGE = "Calibrating it for galleries"
# The table of scores.
_SIZES, _LARGEST = (1, 2, 3, 5, 10), 20
_QUERIES = 10  # of each class, at most
# Classes, and pairs of a query and a class at each size.
_BUDGET, _BUDGET_FOR_LARGE_MAPS = (50, 150_000), (20, 8_000)
_SMALL_MAP = 200_000  # products, to compare each position of one image with each of another
_FEWEST_DRAWS, _MOST_DRAWS = 3, 30
# In logits, for each unit of a size's logarithm.
_TILTS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_CLEARLY_BETTER = 0.01  # in accuracy
_HOTTEST = 2.0  # times the spread of a query's logits


def with_temperatures(model: Model, pack: Pack, cache: Path) -> Model:
    """Fit a temperature for other shots too, at which logits lie closer or further apart."""
    card, task = model.card, training_record(model.card).task
    images, temperatures = model_inputs(model, pack, "val", cache), {task.shot: card.temperature}
    for shot in sorted(_CALIBRATION_SHOTS - {task.shot}):
        shape = episode_shape(task.way, shot, min(task.queries, _CALIBRATION_QUERIES), pack, "val")
        if shape.fits(pack.manifest.splits["val"].counts):
            rows = Episodes(pack, "val", shape, task.eval_seed, cache).first(
                task.fewer_for(shape, _CALIBRATION_EPISODES)
            )
            outcome = score_episodes(model.network, card.preprocessing, images, rows, shape)
            temperatures[shot] = outcome.temperature()
    return Model(model.network, card.model_copy(update={"temperatures": temperatures}))


def why_not_calibrated_on(model: Model, pack: Pack) -> str | None:
    """Say why this pack cannot calibrate the model, or return None if it can."""
    if sum(count > 1 for count in pack.manifest.splits["val"].counts) < 2:
        return "it has no two validation classes of two images"
    if seen := overlap(model.card, pack, "val").classes:
        return f"the model trained on its validation classes {listing(seen, 3)}"
    return None


def with_calibration(
    model: Model, pack: Pack, cache: Path, progress: ProgressCallback = no_progress
) -> Model:
    """Fit the correction for a class's size, and the rule for "unknown"."""
    if obstacle := why_not_calibrated_on(model, pack):
        raise InputError(f"The model cannot be calibrated on {pack.folder}: {obstacle}.")
    images = model_inputs(model, pack, "val", cache, progress)
    progress(_STAGE, 0, 1)
    contents = pack.manifest.splits["val"]
    table = ScoreTable(model, images, contents.counts, contents.groups, progress)
    tried = table.sizes[-1]
    calibration = fit_calibration(table, model.network.head)
    update: dict[str, object] = {"calibration": calibration}
    if (part := table.sizes[-1]) < tried:  # then no more examples are ever scored together
        shots = {*(shot for shot in model.card.temperatures if shot < part), part}
        update["temperatures"] = {shot: model.card.temperature_at(shot) for shot in shots}
    progress(_STAGE, 1, 1)
    return dataclasses.replace(model, card=model.card.model_copy(update=update))


def fit_calibration(table: "ScoreTable", head: Head) -> Calibration:
    """Fit each candidate rule, and keep the first of those that tell strangers apart best."""
    heads: dict[Scores, Head] = {"head": head} if table.is_independent(head) else {}
    heads.update(EMBEDDING_HEADS.items())
    rules, correction = [], None
    for scores, each in heads.items():
        logits = table.logits(each)
        if scores == "head":
            singly = table.in_parts(head, 1)
            table.keep_best_parts(head, logits, singly)
            logits, singly = logits[: len(table.sizes)], singly[: len(table.sizes)]
        episodes = _MixedEpisodes(logits)
        offsets, temperature = episodes.fit()
        if scores == "head":
            step = temperature * torch.tensor(table.sizes).log()
            offsets = episodes.tilted(offsets, step, singly)
        own = SizeCorrection(sizes=table.sizes, offsets=offsets.tolist())
        correction = own if scores == "head" else correction
        corrected = logits - offsets[:, None, None]
        for contrast in _CONTRASTS:
            rule = FamiliarityRule(
                scores=scores, correction=own, contrast=contrast, temperature=temperature
            )
            rules.append((rule, corrected))
    rule, logits = max(rules, key=lambda each: round(_separation(*each), 4))
    ways = [*(way for way in _WAYS if way < logits.shape[2]), logits.shape[2]]
    levels = torch.tensor(LEVELS, dtype=logits.dtype)
    known = [rule.evidence(logits[..., :way]).quantile(levels, dim=1).T.tolist() for way in ways]
    return Calibration(correction=correction, rule=rule, ways=ways, known=known)


def _separation(rule: FamiliarityRule, logits: Tensor) -> float:
    """Average the AUROC over sizes. A query is a stranger once its own class is left out."""
    if (way := min(_WAYS[-1], logits.shape[2] - 1)) < 2:
        return 0.5
    known, strangers = rule.evidence(logits[..., :way]), rule.evidence(logits[..., 1 : way + 1])
    return sum(map(auroc, known, strangers)) / len(logits)


class _Draw(NamedTuple):
    examples: Tensor  # [classes, largest size]: a smaller class is the first few
    queries: Tensor
    labels: Tensor


class ScoreTable:
    """Random examples and queries, on which any head is scored at several sizes of class."""

    def __init__(
        self,
        model: Model,
        images: SplitRows,
        counts: Sequence[int],
        groups: Sequence[int] | None,
        progress: ProgressCallback,
    ) -> None:
        """Draw from a split in which at least two classes have two images.

        A class's examples and queries are from different groups, if most classes have several.
        """
        starts, alone = np.cumsum(counts) - counts, np.arange(sum(counts))
        numbers = np.array(groups or alone)
        if 2 * np.count_nonzero(_spare(numbers, counts)) < max(4, sum(n > 1 for n in counts)):
            numbers = alone
        spare = np.minimum(_spare(numbers, counts), np.array(counts) * 3 // 4)
        usable = sorted(spare[spare > 0].tolist(), reverse=True)
        # A size that three classes in four can reach, with some of their images left as queries.
        largest = min(_LARGEST, usable[max(1, (3 * len(usable) - 1) // 4)])
        self.sizes = [*(size for size in _SIZES if size < largest), largest]
        given = (model.network, model.card.preprocessing, images)
        one = encoded_table(*given, np.zeros(1, np.int32))[:1][0]
        is_small = one.numel() * one[0].numel() <= _SMALL_MAP
        most_classes, pairs = _BUDGET if is_small else _BUDGET_FOR_LARGE_MAPS
        self._random = np.random.default_rng(0)
        classes = self._random.permutation(np.flatnonzero(spare >= largest))
        shuffled = (starts[c] + self._random.permutation(counts[c]) for c in classes[:most_classes])
        rows = [own[_in_turns(numbers[own])][: 2 * (largest + _QUERIES)] for own in shuffled]
        self._features = encoded_table(*given, np.concatenate(rows).astype(np.int32), progress)
        self._groups = np.unique(numbers[np.concatenate(rows)], return_inverse=True)[1]
        self._rows = torch.arange(len(self._features)).split([len(each) for each in rows])
        self._draws = [self._draw()]
        draws = np.clip(
            pairs // (len(self._draws[0].queries) * len(rows)), _FEWEST_DRAWS, _MOST_DRAWS
        )
        self._draws += [self._draw() for _ in range(draws - 1)]
        labels = torch.cat([draw.labels for draw in self._draws])
        keys = torch.from_numpy(self._random.random((len(labels), len(rows))))
        self._columns = keys.scatter(1, labels[:, None], -1).argsort(1)

    @torch.no_grad()
    def logits(self, head: Head) -> Tensor:
        """Give logits [sizes, queries, classes]: a query's own class first, the rest shuffled."""
        drawn = []
        for draw in self._draws:
            queries = head.prepare_queries(self._features[draw.queries])
            drawn.append(torch.stack([self._score(head, draw, queries, n) for n in self.sizes]))
        return self._arranged(drawn)

    @torch.no_grad()
    def in_parts(self, head: Head, part: int) -> Tensor:
        """Give the same as means over parts of this size, for each size that has a whole part."""
        drawn = []
        for draw in self._draws:
            queries = head.prepare_queries(self._features[draw.queries])
            parts = (
                draw._replace(examples=each)
                for each in draw.examples.unfold(1, part, part).unbind(1)
            )
            logits = torch.stack([self._score(head, each, queries, part) for each in parts])
            drawn.append(
                torch.stack([logits[: n // part].mean(0) for n in self.sizes if n >= part])
            )
        return self._arranged(drawn)

    def keep_best_parts(self, head: Head, whole: Tensor, singly: Tensor) -> None:
        """Drop the larger sizes, if a large class is clearly scored better in parts than whole.

        A head that rebuilds a query from the examples can rebuild any query from many of them.
        """

        def accuracy(logits: Tensor) -> float:
            return (logits[-1].argmax(1) == 0).double().mean().item()

        if accuracy(singly) > accuracy(whole) + _CLEARLY_BETTER:
            best = max(self.sizes[:-1], key=lambda part: accuracy(self.in_parts(head, part)))
            self.sizes = [size for size in self.sizes if size <= best]

    def _arranged(self, drawn: list[Tensor]) -> Tensor:
        logits = torch.cat(drawn, 1).double().cpu()
        return logits.gather(2, self._columns.expand_as(logits))

    @torch.no_grad()
    def is_independent(self, head: Head) -> bool:
        """Whether the head gives a class the same score, whichever others are beside it."""
        draw, size = self._draws[0], min(2, self.sizes[-1])
        queries = head.prepare_queries(self._features[draw.queries[:: len(self._rows)]])
        try:
            together = self._score(head, draw, queries, size)
            alone = [
                self._score(head, draw._replace(examples=e), queries, size)
                for e in draw.examples.split(1)
            ]
        except Exception:  # a head of a fixed way, or a user's that cannot take one class
            return False
        tolerance = 1e-3 * together.std().item()
        return torch.allclose(torch.cat(alone, 1), together, rtol=1e-5, atol=tolerance)

    def _score(self, head: Head, draw: _Draw, queries: Tensor, size: int) -> Tensor:
        support = Support(
            self._features[draw.examples[:, :size].flatten()], (size,) * len(draw.examples)
        )
        return head.compare(head.prepare_support(support), queries)

    def _draw(self) -> _Draw:
        """Take whole groups as queries, in an order that all classes share."""
        largest, order = self.sizes[-1], self._random.permutation(self._groups.max() + 1)
        examples, queries = [], []
        for rows in self._rows:
            shuffled = self._random.permutation(rows.numpy())
            ranks, is_query = order[self._groups[shuffled]], np.zeros(len(rows), bool)
            for rank in np.unique(ranks):
                if is_query.sum() < _QUERIES and (~is_query & (ranks != rank)).sum() >= largest:
                    is_query |= ranks == rank
            examples.append(torch.from_numpy(shuffled[~is_query][:largest]))
            queries.append(torch.from_numpy(shuffled[is_query][:_QUERIES]))
        labels = torch.repeat_interleave(torch.tensor([len(each) for each in queries]))
        return _Draw(torch.stack(examples), torch.cat(queries), labels)


def _in_turns(groups: NDArray[np.int64]) -> NDArray[np.intp]:
    """Order images so that their groups take turns, and a sample misses no small group."""
    turns: dict[int, Iterator[int]] = defaultdict(itertools.count)
    return np.argsort([next(turns[group]) for group in groups.tolist()], kind="stable")


def _spare(groups: NDArray[np.int64], counts: Sequence[int]) -> NDArray[np.int64]:
    """Count each class's images outside its smallest group."""
    each = np.split(groups, np.cumsum(counts)[:-1])
    return np.array([len(own) - np.unique(own, return_counts=True)[1].min() for own in each])


class _MixedEpisodes:
    """A `ScoreTable`'s logits, with each query at each size against rivals of random sizes."""

    def __init__(self, logits: Tensor) -> None:
        self._logits, sizes = logits, len(logits)
        self._drawn = torch.randint(sizes, logits.shape, generator=torch.Generator().manual_seed(0))
        self._drawn[..., 0] = torch.arange(sizes)[:, None]
        self._mixed = logits.gather(0, self._drawn)

    @torch.enable_grad()
    def fit(self) -> tuple[Tensor, float]:
        """Fit the offsets of least cross-entropy, and return them with their temperature."""
        mixed, drawn = self._mixed.flatten(0, 1), self._drawn.flatten(0, 1)
        own, first_guess = torch.zeros(len(mixed), dtype=torch.long), self._logits[..., 0].mean(1)
        # At chance, a temperature grows without bound, and offsets would grow with it.
        highest = _HOTTEST * self._logits.std(2).mean().item() or 1.0
        temperature = min(fit_temperature(mixed - first_guess[drawn], own), highest)
        scaled = (first_guess / temperature).requires_grad_()
        optimiser = torch.optim.LBFGS([scaled], max_iter=30, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            value = F.cross_entropy(mixed / temperature - scaled[drawn], own)
            value.backward()
            return value

        optimiser.step(loss)
        return (scaled - scaled[0]).detach() * temperature, temperature

    def tilted(self, offsets: Tensor, step: Tensor, by_subsets: Tensor) -> Tensor:
        """Move the offsets along `step`, since the likeliest ones are unfair to small classes.

        Two gains over subsets count: the mean one, and the smallest size's. The move that is
        chosen makes the lesser of the two largest.
        """
        baseline = self._recalls(by_subsets.gather(0, self._drawn))

        def lesser_gain(candidate: Tensor) -> float:
            gains = self._recalls(self._mixed - candidate[self._drawn]) - baseline
            return min(gains.mean().item(), gains[0].item())

        return max((offsets + tilt * step for tilt in _TILTS), key=lesser_gain)

    @staticmethod
    def _recalls(mixed: Tensor) -> Tensor:
        return (mixed.argmax(2) == 0).double().mean(1)

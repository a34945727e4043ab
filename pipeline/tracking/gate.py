"""Picking among finalists, and deciding whether the winner is really better than the champion."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ..data.sampling import BlockKey, EpisodeShape, Indices, draw_block
from ..deployment.model_card import PairedGain
from ..training.scores import Score
from ..training.scoring import class_accuracies, episode_classes, score_of

FINALISTS = 5
PICKING_EPISODES = 600
COMPARING_EPISODES = 1000

# Of calling a model better that is not. The promise is 5%, and Student's interval is approximate.
_RISK = 0.04
_DEFAULT_TAIL = 0.025  # of a 95% interval
_MOST_BEHIND = 0.02  # in the mean over shots, for a finalist that may still win


class Contender(NamedTuple):
    digest: str
    # From episodes to [episodes, way]: each class's queries that it labels right.
    hits: Callable[[Indices, EpisodeShape], NDArray[np.float64]]


def paired_gain(gains: NDArray[np.float64], episodes: int, candidates: int) -> PairedGain:
    """Average each class's gain, for a model that was the best of `candidates` on these classes.

    Picking the best inflates its gain, so the risk is divided by `candidates` (Bonferroni).
    The champion's own sweep is no offset: if its trials were alike, picking gained it nothing.
    """
    tail = min(_DEFAULT_TAIL, _RISK / candidates)
    margin = stdtrit(len(gains) - 1, 1 - tail) * gains.std(ddof=1) / math.sqrt(len(gains))
    return PairedGain(
        gain=gains.mean(),
        low=gains.mean() - margin,
        high=gains.mean() + margin,
        confidence=1 - 2 * tail,
        classes=len(gains),
        episodes=episodes,
    )


@dataclass(frozen=True)
class Gate:
    """The judge of finalists. Its episodes follow from the digests, so its answers repeat."""

    pack_digest: str
    class_sizes: Sequence[int]  # of the validation split
    shapes: Sequence[EpisodeShape]  # the task's, and then any with more examples
    picking_episodes: int = PICKING_EPISODES
    comparing_episodes: int = COMPARING_EPISODES
    groups: Sequence[int] | None = None  # of the validation images
    grouped: bool = False  # whether the scores are across visits

    def pick(self, finalists: Sequence[Contender]) -> tuple[int, list[list[Score]]]:
        """Return the winner's place in `finalists`, and each one's score at each shape.

        The winner is the best at the task, of those that keep up with the best mean over the
        shapes. The earlier one wins a tie.
        """
        drawn = self._fresh(self.picking_episodes, "pick", *sorted(f.digest for f in finalists))
        scores = [
            [score_of(f.hits(*each), *each, self.class_sizes, self.grouped) for each in drawn]
            for f in finalists
        ]
        accuracies = np.array([[score.accuracy for score in own] for own in scores]).round(9)
        keeps_up = accuracies.mean(1) >= accuracies.mean(1).max() - _MOST_BEHIND
        return int(np.where(keeps_up, accuracies[:, 0], -1).argmax()), scores

    def compare(self, winner: Contender, champion: Contender, candidates: int) -> PairedGain:
        """Test each class's gain. That is a mean over the shapes, so there is only one test."""
        gains: dict[int, list[float]] = defaultdict(list)
        drawn = self._fresh(self.comparing_episodes, "compare", winner.digest, champion.digest)
        for episodes, shape in drawn:
            more_hits = winner.hits(episodes, shape) - champion.hits(episodes, shape)
            classes = np.unique(episode_classes(episodes, shape, self.class_sizes))
            own = class_accuracies(more_hits, episodes, shape, self.class_sizes)
            for place, gain in zip(classes, own, strict=True):
                gains[place].append(gain)
        means = np.array([np.mean(each) for each in gains.values()])
        found = paired_gain(means, self.comparing_episodes, candidates)
        return found.model_copy(update={"shots": [shape.shot for shape in self.shapes]})

    def _fresh(self, count: int, *words: str) -> list[tuple[Indices, EpisodeShape]]:
        digest = hashlib.sha256(" ".join([self.pack_digest, *words]).encode()).digest()
        seed = int.from_bytes(digest[:16])  # far above any eval_seed
        keys = (BlockKey("val", shape, seed, 0) for shape in self.shapes)
        return [(draw_block(key, self.class_sizes, self.groups)[:count], key.shape) for key in keys]

"""Picking among finalists, and deciding whether the winner is really better than the champion."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ..data.sampling import BlockKey, EpisodeShape, Indices, draw_block
from ..deployment.model_card import PairedGain
from ..training.scores import Score
from ..training.scoring import class_accuracies

FINALISTS = 5
PICKING_EPISODES = 600
COMPARING_EPISODES = 1000

# Of calling a model better that is not. The promise is 5%, and Student's interval is approximate.
_RISK = 0.04
_DEFAULT_TAIL = 0.025  # of a 95% interval


class Contender(NamedTuple):
    digest: str
    # From episodes to [episodes, way]: each class's queries that it labels right.
    hits: Callable[[Indices], NDArray[np.float64]]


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
    shape: EpisodeShape
    picking_episodes: int = PICKING_EPISODES
    comparing_episodes: int = COMPARING_EPISODES

    def pick(self, finalists: Sequence[Contender]) -> tuple[int, list[Score]]:
        """Return the winner's place in `finalists`, and every score. The earlier one wins a tie."""
        episodes = self._fresh(self.picking_episodes, "pick", *sorted(f.digest for f in finalists))
        right = [finalist.hits(episodes).sum(1) for finalist in finalists]
        asked = self.shape.way * self.shape.queries
        scores = [Score.of((each / asked).tolist(), *self.shape) for each in right]
        return int(np.argmax([each.sum() for each in right])), scores

    def compare(self, winner: Contender, champion: Contender, candidates: int) -> PairedGain:
        episodes = self._fresh(self.comparing_episodes, "compare", winner.digest, champion.digest)
        more_hits = winner.hits(episodes) - champion.hits(episodes)
        gains = class_accuracies(more_hits, episodes, self.shape, self.class_sizes)
        return paired_gain(gains, len(episodes), candidates)

    def _fresh(self, count: int, *words: str) -> Indices:
        digest = hashlib.sha256(" ".join([self.pack_digest, *words]).encode()).digest()
        seed = int.from_bytes(digest[:16])  # far above any eval_seed
        return draw_block(BlockKey("val", self.shape, seed, 0), self.class_sizes)[:count]

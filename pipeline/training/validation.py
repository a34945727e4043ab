"""Scoring a trial on its validation episodes, as it trains."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...models.network import Network
from ...models.preprocessing import Preprocessing
from ..data.pack import SplitRows
from ..data.progress import ProgressCallback, no_progress
from ..data.sampling import EpisodeShape, Indices
from .by_class import class_accuracies
from .scores import Evaluation
from .scoring import EpisodeResults, score_episodes


@dataclass(frozen=True)
class Validator:
    network: Network
    preprocessing: Preprocessing
    load_images: Callable[[], SplitRows]
    class_sizes: Sequence[int]
    episodes: Indices
    shape: EpisodeShape
    progress: ProgressCallback = no_progress

    @cached_property
    def images(self) -> SplitRows:
        return self.load_images()

    def score(self) -> EpisodeResults:
        return score_episodes(
            self.network, self.preprocessing, self.images, self.episodes, self.shape, self.progress
        )

    def evaluate(
        self,
        episodes: int,
        loss: float,
        seconds: float,
        prepare_seconds: float,
        history: Sequence[Evaluation],
    ) -> Evaluation:
        """Make the next point of `history`. `loss` and `seconds` are since its last point."""
        began, results = time.perf_counter(), self.score()
        by_class = class_accuracies(results.hits, self.episodes, self.shape, self.class_sizes)
        curves = self.network.head.curves()
        trained_before = history[-1].train_seconds if history else 0.0
        scored_before = history[-1].score_seconds if history else 0.0
        return Evaluation(
            episodes=episodes,
            score=results.score,
            temperature=results.temperature(),
            by_class=tuple(by_class.round(4).tolist()),
            train_loss=loss,
            train_seconds=trained_before + seconds,
            score_seconds=scored_before + time.perf_counter() - began,
            prepare_seconds=prepare_seconds,
            time=time.time(),
            # JSON cannot store a value that is not finite.
            curves={name: float(value) for name, value in curves.items() if math.isfinite(value)},
        )

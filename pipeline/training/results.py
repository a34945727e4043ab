"""Scores and learning curves. Importing this loads no PyTorch."""

import math
import statistics
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel


class Score(BaseModel, frozen=True):
    """An accuracy, with what it takes to read it."""

    accuracy: float
    ci95: float  # half-width over episodes; it holds for these classes only
    way: int
    shot: int
    queries: int
    episodes: int
    transductive: bool = False  # scored with each episode's batch statistics

    @classmethod
    def of(
        cls,
        accuracies: Sequence[float],
        way: int,
        shot: int,
        queries: int,
        transductive: bool = False,
    ) -> Self:
        """From each episode's accuracy."""
        return cls(
            accuracy=statistics.fmean(accuracies),
            ci95=1.96 * statistics.stdev(accuracies) / math.sqrt(len(accuracies)),
            way=way,
            shot=shot,
            queries=queries,
            episodes=len(accuracies),
            transductive=transductive,
        )

    @property
    def brief(self) -> str:
        return f"{self.accuracy:.1%} ± {self.ci95 * 100:.1f}"

    @property
    def task(self) -> str:
        mark = ", transductive" if self.transductive else ""
        return f"{self.way}-way {self.shot}-shot, {self.episodes:,} episodes{mark}"

    def __str__(self) -> str:
        return f"{self.brief} ({self.task})"


class Evaluation(BaseModel, frozen=True):
    """One point of a trial's curves."""

    episodes: int  # trained on so far
    score: Score  # on the validation classes
    train_loss: float  # the mean since the last evaluation
    train_seconds: float  # so far, without start-up and scoring
    score_seconds: float = 0.0  # so far
    time: float  # seconds since 1970
    curves: dict[str, float]
    temperature: float = 1.0  # fitted on the same episodes
    by_class: tuple[float, ...] = ()  # accuracies, of the classes that those episodes have


def kept(history: Sequence[Evaluation]) -> Evaluation:
    """The evaluation whose weights are kept: the first of the best."""
    return max(history, key=lambda evaluation: evaluation.score.accuracy)


def episodes_per_second(history: Sequence[Evaluation]) -> float:
    return history[-1].episodes / history[-1].train_seconds

"""Scores and learning curves. Importing this loads no PyTorch."""

import math
import statistics
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel


def half_interval(values: Sequence[float]) -> float:
    """Compute the half-width of a 95% interval for the values' mean."""
    return 1.96 * statistics.stdev(values) / math.sqrt(len(values))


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
        """Make a score from each episode's accuracy."""
        return cls(
            accuracy=statistics.fmean(accuracies),
            ci95=half_interval(accuracies),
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


class TestScore(BaseModel, frozen=True):
    """One model's score on a pack's test classes."""

    __test__ = False  # or pytest would collect it by its name

    score: Score
    by_class: tuple[float, ...]  # accuracies, of the classes that the episodes have
    seconds: float


class UnknownScore(BaseModel, frozen=True):
    """How well strangers are told from an episode's classes. Each is a mean over episodes."""

    auroc: float
    auroc_ci95: float
    keep_known: float  # what `known_kept` was meant to be
    known_kept: float
    strangers_refused: float
    way: int
    shot: int
    strangers: int  # classes
    episodes: int

    def __str__(self) -> str:
        return (
            f"AUROC {self.auroc:.3f} ± {self.auroc_ci95:.3f}. Asked to keep {self.keep_known:.4g} "
            f"of known photographs, it keeps {self.known_kept:.1%} and refuses "
            f"{self.strangers_refused:.1%} of strangers ({self.way}-way {self.shot}-shot, with "
            f"{self.strangers} more as strangers, {self.episodes:,} episodes)"
        )


class Evaluation(BaseModel, frozen=True):
    """One point of a trial's curves."""

    episodes: int  # trained on so far
    score: Score  # on the validation classes
    train_loss: float  # the mean since the last evaluation
    train_seconds: float  # so far, without start-up and scoring
    score_seconds: float = 0.0  # so far
    prepare_seconds: float = 0.0  # so far: encoding and fine-tuning, before the episodes
    time: float  # seconds since 1970
    curves: dict[str, float]
    temperature: float = 1.0  # fitted on the same episodes
    by_class: tuple[float, ...] = ()  # accuracies, of the classes that those episodes have

    @property
    def seconds(self) -> float:
        """All of the trial's work so far."""
        return self.prepare_seconds + self.train_seconds + self.score_seconds


def best_evaluation(history: Sequence[Evaluation]) -> Evaluation:
    """Return the evaluation whose weights are kept: the first of those with the best score."""
    return max(history, key=lambda evaluation: evaluation.score.accuracy)


def episodes_per_second(history: Sequence[Evaluation]) -> float:
    return history[-1].episodes / history[-1].train_seconds

"""Scores and learning curves. Importing this loads no PyTorch."""

import math
import statistics
from collections.abc import Iterable, Sequence

from pydantic import BaseModel

# A hard class also costs its rivals, so a score's standard error is larger than that of a mean of
# independent classes, by a factor of up to 2. `benchmarks.intervals` checks these three constants.
_RIVALRY = 1.7
# A few classes may be alike by luck, so imagined ones are added. Their spread is a share of the
# largest variance that the accuracy allows.
_IMAGINED_CLASSES, _IMAGINED_SPREAD = 2, 0.3


def half_interval(values: Sequence[float]) -> float:
    """Compute the half-width of a 95% interval for the values' mean."""
    return 1.96 * statistics.stdev(values) / math.sqrt(len(values))


def class_interval(accuracy: float, by_class: Sequence[float], photographs: int) -> list[float]:
    """Compute 95% limits for the accuracy on other classes and photographs of the same kind.

    This is Wilson's interval, for as many independent answers as the spread between the classes is
    worth (Korn and Graubard, 1998). They are never worth more than one for each photograph.
    """
    share = min(max(accuracy, 0.5 / photographs), 1 - 0.5 / photographs)
    seen = _RIVALRY**2 * len(by_class) * statistics.pvariance(by_class) / (share * (1 - share))
    freedom = len(by_class) - 1 + _IMAGINED_CLASSES
    spread = (seen + _IMAGINED_CLASSES * _IMAGINED_SPREAD) / freedom
    student = 1.96 + 2.37 / freedom + 3.7 / freedom**2  # within 1% of its quantile, without SciPy
    return wilson_interval(accuracy, min(len(by_class) / spread, photographs), student)


def wilson_interval(accuracy: float, answers: float, quantile: float = 1.96) -> list[float]:
    """Compute Wilson's limits for an accuracy on so many independent answers."""
    weight = quantile**2 / answers
    margin = math.sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4)
    low, high = ((accuracy + weight / 2 + side * margin) / (1 + weight) for side in (-1, 1))
    return [max(0.0, min(low, accuracy)), min(1.0, max(high, accuracy))]


class Score(BaseModel, frozen=True):
    """An accuracy, with what it takes to read it."""

    accuracy: float
    ci95: float  # half-width over episodes; it holds for these classes only
    way: int
    shot: int
    queries: int
    episodes: int
    transductive: bool = False  # whether a query's score depended on the other queries
    interval: list[float] | None = None  # its limits for other classes; 0.1.0 did not record them
    grouped: bool = False  # whether each class's support and queries were from different visits

    @property
    def brief(self) -> str:
        if self.interval is None:
            return f"{self.accuracy:.1%} ± {self.ci95 * 100:.1f}"
        return f"{self.accuracy:.1%} ({self.interval[0] * 100:.1f} to {self.interval[1] * 100:.1f})"

    @property
    def task(self) -> str:
        marks = {"across groups": self.grouped, "transductive": self.transductive}
        parts = [f"{self.way}-way {self.shot}-shot", f"{self.episodes:,} episodes"]
        return ", ".join([*parts, *filter(marks.get, marks)])

    def __str__(self) -> str:
        if self.interval is None:
            return f"{self.brief} ({self.task})"
        low, high = self.interval
        return f"{self.accuracy:.1%}, 95% interval {low:.1%} to {high:.1%} ({self.task})"


def scope_notes(scores: Iterable[Score | None]) -> list[str]:
    """Say what some scores and their intervals hold for. Each note comes once."""
    given, notes = list(filter(None, scores)), []
    if any(score.interval for score in given):
        notes.append("A 95% interval is for other classes and photographs of the same kind.")
    if not all(score.interval for score in given):
        notes.append("A ± is over episodes, and holds only for the classes that were scored.")
    return notes + like_these(given)


def like_these(scores: Iterable[Score]) -> list[str]:
    """Warn, in one note, if any of the scores is not across groups."""
    kinds = {score.grouped for score in scores}
    subject = "A score that is not across groups" if True in kinds else "Each score"
    note = (
        f"{subject} holds for photographs like these: examples and queries may be from one visit "
        "or burst, and another visit can score far lower. To check on new photographs, use "
        "`fewsweep gallery check --queries`, or pack with groups (see --group-column)."
    )
    return [note] if False in kinds else []


class TestScore(BaseModel, frozen=True):
    """One model's score on a pack's test classes."""

    __test__ = False  # or pytest would collect it by its name

    score: Score
    by_class: tuple[float, ...]  # accuracies, of the classes that the episodes have
    seconds: float
    parameters: int | None = None  # of the model, which 0.1.0 did not record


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
    grouped: bool = False

    def __str__(self) -> str:
        mark = ", across groups" if self.grouped else ""
        return (
            f"AUROC {self.auroc:.3f} ± {self.auroc_ci95:.3f}. Asked to keep {self.keep_known:.4g} "
            f"of known photographs, it keeps {self.known_kept:.1%} and refuses "
            f"{self.strangers_refused:.1%} of strangers ({self.way}-way {self.shot}-shot, with "
            f"{self.strangers} more as strangers, {self.episodes:,} episodes{mark})"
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
    loads_weights: bool = False  # pretrained ones, through its own code or `encoder_from`
    by_class: tuple[float, ...] = ()  # accuracies, of the classes that those episodes have

    @property
    def seconds(self) -> float:
        """All of the trial's work so far."""
        return self.prepare_seconds + self.train_seconds + self.score_seconds


def best_evaluation(history: Sequence[Evaluation]) -> Evaluation:
    """Return the evaluation whose weights are kept: the first of those with the best score."""
    return max(history, key=lambda evaluation: evaluation.score.accuracy)


def own_pretrained(method: str, history: Sequence[Evaluation]) -> str | None:
    """Name the pretrained encoder that a method's own code or `encoder_from` loaded, if any."""
    return f"encoder of {method}" if history and history[0].loads_weights else None


def episodes_per_second(history: Sequence[Evaluation]) -> float:
    return history[-1].episodes / history[-1].train_seconds

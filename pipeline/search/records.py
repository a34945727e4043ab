"""What is asked of a sweep and what is known of it. Importing this loads no PyTorch or Optuna."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel

from ...models.pretrained.names import is_pretrained
from ...models.settings import Value
from ...search_spaces.space import Point, Space
from ..training.scores import Evaluation, Score, best_evaluation, own_pretrained
from ..workspace import DEFAULT_KEEP
from .distinct import idle_keys
from .resources import ClusterOptions

State = Literal["complete", "pruned", "failed", "unfinished"]
Defaults = dict[str, dict[str, Value]]  # by method
RUNGS = (1 / 8, 1 / 4, 1 / 2)  # the shares of its budget at which a trial is judged


@dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """A sweep as the user asked for it. `resolve_request` reads it, and fills in each None."""

    name: str
    space: Space | str | None  # as text, a file or a preset
    settings: dict[str, Any] = field(default_factory=dict)  # for a space that is still to be read
    pack: str | None
    pack_digest: str | None = None  # if the caller has opened that pack already
    trials: int | None
    storage: str | None
    keep: int | None
    cluster: ClusterOptions
    start_from: str | None = None  # another sweep
    deadline: float | None = None  # by time.monotonic


@dataclass(frozen=True)
class SweepSpec:
    """A resolved request: its space has been read, and its pack found."""

    name: str
    space: Space
    pack: str  # a path or a URI
    pack_digest: str
    trials: int
    storage: str | None = None
    keep: int | None = None
    comparison: str | None = None
    grouping: str | None = None
    size: int | None = None


class NewTrial(NamedTuple):
    method: str
    point: Point


class TrialRecord(BaseModel, frozen=True):
    number: int
    params: dict[str, Value]  # every setting, whether drawn, fixed or left at its default
    is_default: bool
    started: float
    ended: float | None = None
    state: State = "unfinished"
    reason: str | None = None
    traceback: str | None = None
    history: tuple[Evaluation, ...] = ()
    # It goes on only when the scheduler suggests it. When its sweep ends it counts as pruned, until
    # the sweep is extended.
    paused: bool = False

    @property
    def method(self) -> str:
        return str(self.params["method"])

    @property
    def pretrained(self) -> str | None:
        """Return the name of its encoder, if that is a pretrained one."""
        encoder = self.params.get("encoder")
        return str(encoder) if is_pretrained(encoder) else own_pretrained(self.method, self.history)

    @property
    def budget(self) -> int:
        """Return the episodes that it trains for unless it is stopped."""
        return int(self.params["episodes"])

    @property
    def image_budget(self) -> int:
        """Return its budget in images, or 0 if that was given in episodes."""
        images = self.params.get("images")
        return images if isinstance(images, int) else 0

    @property
    def episodes(self) -> int:
        return self.history[-1].episodes if self.history else 0

    @property
    def share(self) -> float:
        """Return the share of its budget that it has trained for."""
        return self.episodes / self.budget

    @property
    def progress(self) -> float:
        """Return its share, or 1 if it is complete. With no weights to train, it ends at once."""
        return 1.0 if self.state == "complete" else self.share

    @property
    def whole_seconds(self) -> float:
        """Return the seconds of all its episodes and scores at its speed so far, or else 0."""
        last = self.history[-1] if self.history else None
        return (last.train_seconds + last.score_seconds) / self.progress if last else 0.0

    @property
    def rungs(self) -> dict[float, tuple[Evaluation, ...]]:
        """Map each rung at which it was judged to the evaluations that it had made by then."""
        rungs: dict[float, tuple[Evaluation, ...]] = {}
        judged, budget = (
            self.history[:-1] if self.state == "complete" else self.history,
            self.budget,
        )
        for count, evaluation in enumerate(judged, 1):
            if passed := [rung for rung in RUNGS if evaluation.episodes >= rung * budget]:
                rungs.setdefault(passed[-1], judged[:count])
        return rungs

    @property
    def episode_images(self) -> int:
        """Count the images in one training episode, which is what an episode costs."""
        way, shot, queries = (int(self.params[f"train_{k}"]) for k in ("way", "shot", "queries"))
        return way * (shot + queries)

    @property
    def score(self) -> Score | None:
        """Return the score of its kept checkpoint, which is its best so far."""
        return best_evaluation(self.history).score if self.history else None

    @property
    def val_accuracy(self) -> float | None:
        return self.score.accuracy if self.score else None


class SweepRecord(BaseModel, frozen=True):
    version: int = 2
    written_by: str = ""  # the version of fewsweep, which 0.1.0 did not record
    id: str  # tells this sweep's MLflow runs from those of an earlier one of the same name
    started: float
    space: Space
    defaults: Defaults = {}  # of the keys that the space leaves out, as they were at the start
    pack: str
    pack_digest: str
    size: int | None = None  # of the pack's images, which 0.1.0 did not record
    grouping: str | None = None  # the checksum of the groups that its episodes are drawn across
    target: int  # trials asked for
    storage: str | None = None  # where its checkpoints are, if not in the workspace
    keep: int = DEFAULT_KEEP  # how many of the best trials keep their checkpoints
    comparison: str | None = None  # the name of the one that it is a part of
    leases: tuple[str, ...] = ()  # of each driver so far, to tell the later of two copies

    def space_yaml(self) -> str:
        return yaml.safe_dump(
            self.space.model_dump(mode="json"), sort_keys=False, allow_unicode=True
        )


@dataclass(frozen=True)
class Timings:
    """A launch's workers, and one worker's seconds for its work as timed before it began."""

    workers: int
    known: int  # how many trials are the defaults and the listed points
    trainings: dict[int, float] = field(default_factory=dict)  # of those trials, by number
    drawn: list[float] = field(default_factory=list)  # of trials like those that will be drawn
    least_share: float = 0  # of its budget, that a trial trains for before its first score
    encoding: float = 0  # for a pretrained encoder's features
    tunings: dict[int, float] = field(default_factory=dict)  # by the first trial that needs each
    new_tuning: float = 0  # for a fine-tuning that a drawn trial tries


@dataclass(frozen=True)
class Sweep:
    """A sweep at one moment."""

    name: str
    record: SweepRecord
    trials: tuple[TrialRecord, ...]
    running: dict[int, int] = field(default_factory=dict)  # trial number to episodes done
    driver: str | None = None  # which process is running it, if any is
    is_storage_unreachable: bool = False  # if so, it may be running or further on
    stages: dict[int, str] = field(default_factory=dict)  # of trials that are before any episode
    timings: Timings | None = None  # which only its driver knows

    @property
    def experiment(self) -> str:
        """Return the name of its experiment in MLflow."""
        return self.record.comparison or self.name

    @property
    def ranking(self) -> list[TrialRecord]:
        """List the complete trials, best first."""
        complete = [trial for trial in self.trials if trial.state == "complete"]
        return sorted(complete, key=lambda trial: -(trial.val_accuracy or 0))

    @property
    def best(self) -> TrialRecord | None:
        return next(iter(self.ranking), None)

    @property
    def best_by_method(self) -> list[TrialRecord]:
        """List each method's best trial, on each pretrained encoder and on none, best first."""
        best_by_method: dict[tuple[str, str | None], TrialRecord] = {}
        for trial in self.ranking:
            best_by_method.setdefault((trial.method, trial.pretrained), trial)
        return list(best_by_method.values())

    @property
    def checkpointed(self) -> set[int]:
        """Return the trials that keep checkpoints: any that may go on, and the best ones."""
        unfinished = [t for t in self.trials if t.state == "unfinished" or t.paused]
        best = self.ranking[: self.record.keep]
        return {trial.number for trial in unfinished + best + self.best_by_method}

    def activity(self, trial: TrialRecord) -> str:
        """Return a trial's state, or what an unfinished trial of a live sweep is doing."""
        if trial.state != "unfinished" or not self.driver:
            return trial.state
        if trial.paused:
            return "paused"
        return "running" if trial.number in self.running else "waiting"

    @property
    def remaining(self) -> int:
        return self.record.target - sum(trial.state != "unfinished" for trial in self.trials)

    @property
    def all_failed(self) -> bool:
        return bool(self.trials) and self.count("failed") == len(self.trials)

    @property
    def scored_trials(self) -> list[TrialRecord]:
        """List the trials that the best was picked from."""
        return [
            trial for trial in self.trials if trial.state in ("complete", "pruned") or trial.paused
        ]

    def count(self, state: State) -> int:
        return sum(trial.state == state for trial in self.trials)

    def searched(self, trial: TrialRecord) -> dict[str, Value]:
        """Return the settings that were drawn for a trial and apply to it, its method's first."""
        space = self.record.space
        keys = sorted(space.searched(trial.method), key=lambda key: key in space.settings)
        return {key: trial.params[key] for key in keys if key not in idle_keys(trial.params)}


Observer = Callable[[Sweep], None]

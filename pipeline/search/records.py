"""What is known of a sweep and its trials. The study stores these; everything else reads them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import yaml
from pydantic import BaseModel

from ...models.pretrained.names import is_pretrained
from ...models.settings import Value
from ...search_spaces.space import Space
from ..training.results import Evaluation, Score, kept
from ..workspace import USUAL_KEEP

State = Literal["complete", "pruned", "failed", "unfinished"]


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

    @property
    def method(self) -> str:
        return str(self.params["method"])

    @property
    def pretrained(self) -> str | None:
        """Its encoder, if that is a pretrained one."""
        encoder = self.params.get("encoder")
        return str(encoder) if is_pretrained(encoder) else None

    @property
    def budget(self) -> int:
        """The episodes that it trains for unless it is stopped."""
        return int(self.params["episodes"])

    @property
    def episodes(self) -> int:
        return self.history[-1].episodes if self.history else 0

    @property
    def score(self) -> Score | None:
        """The kept checkpoint's."""
        return kept(self.history).score if self.history else None

    @property
    def val_accuracy(self) -> float | None:
        return self.score.accuracy if self.score else None


class SweepRecord(BaseModel, frozen=True):
    version: int = 1
    id: str  # tells this sweep's MLflow runs from those of an earlier one of the same name
    started: float
    space: Space
    pack: str
    pack_digest: str
    target: int  # trials asked for
    storage: str | None = None  # where its checkpoints are, if not in the workspace
    keep: int = USUAL_KEEP  # how many of the best trials keep their checkpoints
    leases: tuple[str, ...] = ()  # of its drivers so far, which tells which of two copies is later

    def space_yaml(self) -> str:
        return yaml.safe_dump(self.space.model_dump(), sort_keys=False, allow_unicode=True)


@dataclass(frozen=True)
class Sweep:
    """A sweep at one moment."""

    name: str
    record: SweepRecord
    trials: tuple[TrialRecord, ...]
    running: dict[int, int] = field(default_factory=dict)  # trial number to episodes done
    driver: str | None = None  # which process is running it, if any is
    is_unsure: bool = False  # its storage is out of reach, so it may be running or further on

    @property
    def ranking(self) -> list[TrialRecord]:
        """The complete trials, best first."""
        complete = [trial for trial in self.trials if trial.state == "complete"]
        return sorted(complete, key=lambda trial: -(trial.val_accuracy or 0))

    @property
    def best(self) -> TrialRecord | None:
        return next(iter(self.ranking), None)

    @property
    def leaders(self) -> list[TrialRecord]:
        """Each method's best, on each pretrained encoder and on none. Best first."""
        leaders: dict[tuple[str, str | None], TrialRecord] = {}
        for trial in self.ranking:
            leaders.setdefault((trial.method, trial.pretrained), trial)
        return list(leaders.values())

    @property
    def checkpointed(self) -> set[int]:
        """The trials whose checkpoints are kept. A report's table of methods needs the leaders'."""
        unfinished = [trial for trial in self.trials if trial.state == "unfinished"]
        best = self.ranking[: self.record.keep]
        return {trial.number for trial in unfinished + best + self.leaders}

    def activity(self, trial: TrialRecord) -> str:
        """Its state, or what an unfinished trial of a live sweep is doing."""
        if trial.state != "unfinished" or not self.driver:
            return trial.state
        return "running" if trial.number in self.running else "waiting"

    @property
    def remaining(self) -> int:
        return self.record.target - sum(trial.state != "unfinished" for trial in self.trials)

    @property
    def all_failed(self) -> bool:
        return bool(self.trials) and self.count("failed") == len(self.trials)

    @property
    def judged(self) -> list[TrialRecord]:
        """The trials that the best was picked from."""
        return [trial for trial in self.trials if trial.state in ("complete", "pruned")]

    def count(self, state: State) -> int:
        return sum(trial.state == state for trial in self.trials)

    def searched(self, trial: TrialRecord) -> dict[str, Value]:
        """The settings that were drawn for a trial, with the method's own first."""
        space = self.record.space
        keys = sorted(space.searched(trial.method), key=lambda key: key in space.settings)
        return {key: trial.params[key] for key in keys}


Observer = Callable[[Sweep], None]

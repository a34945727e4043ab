"""Training one trial's settings again under other seeds, as a sweep of its own."""

import statistics
from typing import Self

from pydantic import BaseModel

from ...search_spaces.space import Domain, Space
from ..training.config import MAX_SEED
from ..workspace import MOST_SEEDS
from .ownership import Aim
from .records import Sweep, TrialRecord


def seeds_aim(sweep: Sweep, trial: TrialRecord, pack: str, count: int) -> Aim:
    """Not the trial's own seed, whose score is too high because the trial was picked for it."""
    settings: dict[str, Domain] = {k: v for k, v in trial.params.items() if k != "method"}
    # All that may be asked for, so that a higher count extends the same sweep.
    settings["seed"] = [(int(trial.params["seed"]) + n + 1) & MAX_SEED for n in range(MOST_SEEDS)]
    code = sweep.record.space.code
    space = Space(
        sampler="grid",
        pruning="none",
        settings={},
        methods={trial.method: settings},
        code={name: code[name] for name in code.keys() & {trial.method}},
    )
    name = f"{sweep.name[:60]}-trial{trial.number}-seeds"
    return Aim(name, space, pack, sweep.record.pack_digest, count, sweep.record.storage, MOST_SEEDS)


class SeedResult(BaseModel):
    seed: int
    val_accuracy: float | None  # None if it failed


class Spread(BaseModel):
    sweep: str
    runs: list[SeedResult]
    mean: float | None
    std: float | None  # the sample's, if two or more are complete

    @classmethod
    def of(cls, sweep: Sweep, count: int) -> Self:
        runs = [
            SeedResult(
                seed=int(trial.params["seed"]),
                val_accuracy=trial.val_accuracy if trial.state == "complete" else None,
            )
            for trial in sweep.trials[:count]
        ]
        scores = [run.val_accuracy for run in runs if run.val_accuracy is not None]
        return cls(
            sweep=sweep.name,
            runs=runs,
            mean=statistics.fmean(scores) if scores else None,
            std=statistics.stdev(scores) if len(scores) > 1 else None,
        )

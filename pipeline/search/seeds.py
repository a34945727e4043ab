"""Training one trial's settings again under other seeds, as a sweep of its own."""

import statistics
from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel

from ...models.method_code import MethodCode
from ...models.pretrained.identity import PretrainedIdentity
from ...models.registry import stored_method
from ...models.settings import Value
from ...search_spaces.space import Domain, Space
from ..training.config import known_settings
from ..training.settings import MAX_SEED
from ..workspace import MAX_SEEDS
from .points import runtime_settings
from .records import Sweep, SweepRequest, TrialRecord
from .resources import ClusterOptions


def seeds_space(
    params: Mapping[str, Value], code: MethodCode | None, encoders: tuple[PretrainedIdentity, ...]
) -> Space:
    """Make a grid of new seeds. The trial's own is left out, since it was picked for its score."""
    name = str(params["method"])
    settings: dict[str, Domain] = {**known_settings(stored_method(name, code), params)}
    # All that may be asked for, so that a higher count extends the same sweep.
    settings["seed"] = [(int(params["seed"]) + n + 1) & MAX_SEED for n in range(MAX_SEEDS)]
    return Space(
        sampler="grid",
        pruning="none",
        settings={},
        methods={name: settings},
        code={name: code} if code else {},
        encoders=encoders,
    )


def seeds_request(
    sweep: Sweep,
    trial: TrialRecord,
    encoder: PretrainedIdentity | None,
    pack: str,
    count: int,
    cluster: ClusterOptions,
) -> SweepRequest:
    """Ask for the sweep that trains one of a sweep's trials under `count` new seeds."""
    searched = sweep.record.space
    params = trial.params | runtime_settings(searched, trial.method)
    space = seeds_space(params, searched.code.get(trial.method), (encoder,) if encoder else ())
    name = f"{sweep.name[:60]}-trial{trial.number}-seeds"
    return SweepRequest(
        name=name,
        space=space,
        pack=pack,
        pack_digest=sweep.record.pack_digest,
        trials=count,
        storage=sweep.record.storage,
        keep=MAX_SEEDS,
        cluster=cluster,
    )


class SeedResult(BaseModel):
    seed: int
    val_accuracy: float | None  # None if it failed


class SeedSummary(BaseModel):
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

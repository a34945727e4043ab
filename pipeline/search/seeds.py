"""Training one trial's settings again under other seeds, as a sweep of its own."""

import statistics
from typing import Self

from pydantic import BaseModel

from ...models.pretrained.identity import PretrainedIdentity
from ...models.registry import stored_method
from ...search_spaces.points import runtime_settings
from ...search_spaces.space import Domain, Space
from ..training.config import known_settings
from ..training.settings import MAX_SEED
from ..workspace import MAX_SEEDS
from .ray_tune.options import ClusterOptions
from .request import SweepRequest
from .study.records import Sweep, TrialRecord


def seeds_request(
    sweep: Sweep,
    trial: TrialRecord,
    encoder: PretrainedIdentity | None,
    pack: str,
    count: int,
    cluster: ClusterOptions,
) -> SweepRequest:
    """The trial's own seed is left out: it was picked for its score, so that runs high."""
    code = sweep.record.space.code
    method = stored_method(trial.method, code.get(trial.method))
    settings: dict[str, Domain] = {
        **known_settings(method, trial.params),
        **runtime_settings(sweep.record.space, trial.method),
    }
    # All that may be asked for, so that a higher count extends the same sweep.
    settings["seed"] = [(int(trial.params["seed"]) + n + 1) & MAX_SEED for n in range(MAX_SEEDS)]
    space = Space(
        sampler="grid",
        pruning="none",
        settings={},
        methods={trial.method: settings},
        code={name: code[name] for name in code.keys() & {trial.method}},
        encoders=(encoder,) if encoder else (),
    )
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

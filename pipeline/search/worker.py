"""A trial as Ray Tune runs it."""

import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from ray import tune

from ...models.code import MethodCode
from ...models.errors import FewsweepError
from ...models.settings import Value
from ..data.pack import Pack
from ..training.config import TrialConfig
from ..training.results import Evaluation
from ..training.runtime import best_device, keep_freed_memory
from ..training.trainer import Trainer


class Job(BaseModel):
    """From the driver to a worker."""

    number: int
    params: dict[str, Value]
    code: MethodCode | None
    pack: Path
    folder: Path
    cache: Path
    threads: int


class Report(BaseModel):
    """From a worker to the driver."""

    number: int
    episodes: int = 0
    evaluation: Evaluation | None = None
    failure: str | None = None
    traceback: str | None = None


class TrialWorker(tune.Trainable):
    """It trains only while Tune waits for a step, so a pruned trial goes no further."""

    def setup(self, config: dict[str, Any]) -> None:
        self._reports = _reports(Job.model_validate_json(config["job"]))

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        return {"report": next(self._reports).model_dump_json()}


def _reports(job: Job) -> Iterator[Report]:
    keep_freed_memory()
    torch.set_num_threads(job.threads)
    try:
        config = TrialConfig.parse(job.params, job.code)
        trainer = Trainer(config, Pack.open(job.pack), job.folder, job.cache, best_device())
        for episodes, evaluation in trainer.run():
            yield Report(number=job.number, episodes=episodes, evaluation=evaluation)
    except Exception as error:
        # Reported, not raised: Tune would retry a plain bug as it does a lost worker.
        kind = "" if isinstance(error, FewsweepError) else f"{type(error).__name__}: "
        yield Report(number=job.number, failure=f"{kind}{error}", traceback=traceback.format_exc())

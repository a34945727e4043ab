"""A real sweep, through Tune, Optuna and MLflow, whose trials cost nothing."""

import math
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from fewsweep.pipeline.cli.app import app
from fewsweep.pipeline.search.cluster import ClusterOptions, connect
from fewsweep.pipeline.search.messages import Job, Report, Start
from fewsweep.pipeline.training.results import Evaluation, Score

from .memory import resident

_EVALUATIONS, _CLASSES = 8, 20


def reports(job: Job) -> Iterator[Report]:
    """A learning curve that depends on `lr`, so that the sampler and the pruner have work."""
    yield Report(number=job.number, start=Start(node="", host="", device="cpu"))
    final = 0.6 - 0.02 * math.log(float(job.params["lr"]) / 1e-3) ** 2
    final += random.Random(job.number).gauss(0, 0.02)
    for count in range(1, _EVALUATIONS + 1):
        episodes = int(job.params["episodes"]) * count // _EVALUATIONS
        accuracy = final * count / (count + 1)
        score = Score(accuracy=accuracy, ci95=0, way=5, shot=1, queries=15, episodes=600)
        evaluation = Evaluation(
            episodes=episodes,
            score=score,
            train_loss=1,
            train_seconds=1,
            time=time.time(),
            curves={},
            by_class=(round(accuracy, 4),) * _CLASSES,
        )
        yield Report(number=job.number, episodes=episodes, evaluation=evaluation)


@contextmanager
def _with_trivial_workers(options: ClusterOptions) -> Iterator[Path]:
    with connect(options) as scratch:
        from ray import tune  # only now, as `connect` requires

        class Worker(tune.Trainable):
            def setup(self, config: dict[str, Any]) -> None:
                self.reports = reports(Job.model_validate_json(config["job"]))

            def reset_config(self, new_config: dict[str, Any]) -> bool:
                self.setup(new_config)
                return True

            def step(self) -> dict[str, Any]:
                return {"report": next(self.reports).model_dump_json()}

        with patch("fewsweep.pipeline.search.tuning.TrialWorker", Worker):
            yield scratch


def run_trivially(arguments: list[str]) -> tuple[float, int]:
    """Runs a `sweep` command. Gives the time at which it ended, and the driver's peak memory."""
    with patch("fewsweep.pipeline.search.sweep.connect", _with_trivial_workers):
        app(arguments, standalone_mode=False)
    return time.time(), resident()

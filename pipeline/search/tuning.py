"""The adapters that let Ray Tune run the driver's trials. Each launch is a new Tuner."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from .cluster import Share
from .driver import Driver
from .records import TrialRecord
from .worker import Job, Report, TrialWorker

# Times that a trial starts again, from its checkpoint, after its worker was lost.
_RESTARTS = 2


class _Stateless:
    """Tune pickles these for `Tuner.restore`, which is never used: the study is the state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _StudySearcher(_Stateless, Searcher):
    def __init__(self, driver: Driver, job: Callable[[TrialRecord], Job]) -> None:
        super().__init__()
        self._driver, self._job = driver, job
        self._numbers: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        trial = self._driver.next_trial()
        if trial is None:
            return Searcher.FINISHED
        self._numbers[trial_id] = trial.number
        return {"job": self._job(trial).model_dump_json()}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """An error comes here only after the last restart. The scheduler hears of each one."""
        number = self._numbers.pop(trial_id, None)
        if error and number is not None:
            reason = "Its worker kept dying, as one does when memory runs out."
            self._driver.receive(Report(number=number, failure=reason))

    def save(self, checkpoint_path: str) -> None:
        """There is nothing to save."""


class _StudyScheduler(_Stateless, FIFOScheduler):
    """Tune shows every result to its scheduler, and not all of them to its searcher."""

    def __init__(self, driver: Driver) -> None:
        super().__init__()
        self._driver = driver

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        going_on = self._driver.receive(Report.model_validate_json(result["report"]))
        return self.CONTINUE if going_on else self.STOP


class _Stopper(_Stateless, tune.Stopper):
    """Ends the launch without ending its trials, which stay unfinished in the study."""

    def __init__(self, should_stop: Callable[[], bool]) -> None:
        self._should_stop = should_stop

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._should_stop()


def run_tuner(
    driver: Driver,
    job: Callable[[TrialRecord], Job],
    share: Share,
    scratch: Path,
    should_stop: Callable[[], bool],
) -> None:
    tune.Tuner(
        tune.with_resources(TrialWorker, {"cpu": share.cpus, "gpu": share.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=_StudySearcher(driver, job),
            scheduler=_StudyScheduler(driver),
            num_samples=-1,
            max_concurrent_trials=share.at_once,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=scratch.name,
            storage_path=str(scratch.parent),
            stop=_Stopper(should_stop),
            failure_config=tune.FailureConfig(max_failures=_RESTARTS),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    ).fit()

"""The adapters that let Ray Tune run a pool's jobs. Each launch is a new Tuner."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ..pool import Pool
from .cluster_probe import ClusterProbe, live_nodes
from .messages import TrialReport
from .worker import TrialWorker

log = logging.getLogger(__name__)

_WAIT_SECONDS = 60.0  # with no trial running, before that is mentioned


@contextmanager
def _capture_error(pool: Pool) -> Iterator[None]:
    """Save an error for `run_tuner` to raise. Tune would wrap it in one of its own."""
    try:
        yield
    except Exception as error:
        pool.fail(error)


class _Stateless:
    """Tune pickles these for `Tuner.restore`, which is never used: the study is the state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _StudySearcher(_Stateless, Searcher):
    def __init__(self, pool: Pool, probe: ClusterProbe) -> None:
        super().__init__()
        self._pool, self._probe = pool, probe
        self._note_at = time.monotonic() + _WAIT_SECONDS

    def suggest(self, trial_id: str) -> Any:
        pool = self._pool
        if any(assigned := pool.assigned):
            self._note_at = time.monotonic() + _WAIT_SECONDS
        elif time.monotonic() > self._note_at and not self._probe.is_private:
            self._note_at = math.inf
            log.warning("Waiting for a free worker. `ray status` shows what the cluster is doing.")
        with _capture_error(pool):
            has_capacity = not assigned or len(assigned) < self._probe.max_concurrent()
            if has_capacity and (found := pool.next_job()):
                source, job = found
                return {"source": source, "number": job.number, "job": job.model_dump_json()}
        # A trial that is running may lose its worker, and be offered again.
        return None if pool.assigned and not pool.error else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has told the driver."""

    def save(self, checkpoint_path: str) -> None:
        """There is nothing to save."""


class _StudyScheduler(_Stateless, FIFOScheduler):
    """Tune shows every result to its scheduler, and not all of them to its searcher."""

    def __init__(self, pool: Pool, said: Iterable[str]) -> None:
        super().__init__()
        self._pool, self._said = pool, set(said)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        report = TrialReport.model_validate_json(result["report"])
        if report.note and report.note not in self._said:
            self._said.add(report.note)
            log.warning(
                "%s", f"On {report.start.host}: {report.note}" if report.start else report.note
            )
        with _capture_error(self._pool):
            if self._pool.sources[trial.config["source"]].on_report(report):
                return self.CONTINUE
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        with _capture_error(self._pool):
            details = Path(trial.error_file).read_text() if trial.error_file else ""
            self._pool.sources[trial.config["source"]].on_worker_lost(
                trial.config["number"], details.partition("\n")[2], live_nodes()
            )


class _Stop(BaseException):
    """Leaves Tune at once. Its own way out waits for busy workers, which have nothing to save."""


class _Stopper(_Stateless, tune.Stopper):
    """Ends the launch without ending its trials, which stay unfinished in the study."""

    def __init__(self, should_stop: Callable[[], bool]) -> None:
        self._should_stop = should_stop

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        if self._should_stop():
            raise _Stop
        return False


def run_tuner(
    pool: Pool, probe: ClusterProbe, scratch: Path, should_stop: Callable[[], bool]
) -> None:
    resources = probe.resources
    tuner = tune.Tuner(
        tune.with_resources(TrialWorker, {"cpu": resources.cpus, "gpu": resources.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=_StudySearcher(pool, probe),
            scheduler=_StudyScheduler(pool, said=probe.gpu_problems),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(scratch),
            stop=_Stopper(lambda: pool.error is not None or should_stop()),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    with suppress(_Stop):
        tuner.fit()
    if pool.error:
        raise pool.error

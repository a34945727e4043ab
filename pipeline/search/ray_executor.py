"""Running a pool's jobs on Ray Tune. Each launch probes the cluster, and is a new Tuner."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import ray
import torch
from pydantic import TypeAdapter
from ray import tune
from ray.exceptions import RayError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...models.errors import InputError
from ..training.config import TrialConfig
from ..training.memory import gpu_gib_needed
from ..training.process import release_memory, tune_process
from .jobs import Pool, ScoringJob, TrialJob, TrialReport
from .node import GpuInfo, NodeRequirements, autoscaler_config, check_node, gpu_info, gpu_memory_gib
from .resources import ClusterOptions, Resources, TrialResources, plan_resources, planned_nodes
from .worker import local_device, run_job

log = logging.getLogger(__name__)

_HEAD = "node:__internal_head__"
_ANSWER_SECONDS = 120.0
_RECOUNT_SECONDS = 5.0
_WAIT_SECONDS = 60.0  # with no trial running, before that is mentioned


def live_nodes() -> dict[str, Resources]:
    """Map the id of each node that is up to its resources."""
    return {each["NodeID"]: each["Resources"] for each in ray.nodes() if each["Alive"]}


class RayExecutor:
    """Runs jobs on the connected Ray. It refuses one where no trial fits, or a node is unfit."""

    def __init__(
        self,
        options: ClusterOptions,
        requirements: Sequence[NodeRequirements],
        trials: int,
        scratch: Path,
        should_stop: Callable[[], bool],
    ) -> None:
        self._scratch, self._should_stop, self.is_private = scratch, should_stop, options.is_private
        self._planned: list[Resources] = []
        self._counted = (-_RECOUNT_SECONDS, 0)
        self._gpu_gib: float | None = None  # the smallest card's, if shares are sized by it
        nodes, is_sized = live_nodes(), options.gpus_per_trial is None
        if options.is_private:
            if is_sized and local_device(options).type != "cuda":
                options = replace(options, gpus_per_trial=0)
            self.resources = plan_resources(list(nodes.values()), options, trials)
            self._gpu_gib = gpu_memory_gib() if is_sized else None
            return
        session = ray.get_runtime_context().get_session_name()
        head = [key for key in nodes if _HEAD in nodes[key]]
        for config in self._ask(head, autoscaler_config, session):
            self._planned = planned_nodes(config)
        with_gpus = [key for key in nodes if nodes[key].get("GPU") and is_sized]
        gpus: list[GpuInfo] = self._ask(with_gpus, gpu_info)
        if gpus and all(gpu.is_apple for gpu in gpus):
            options = replace(options, gpus_per_trial=0)
        self._gpu_gib = min(filter(None, (gpu.memory_gib for gpu in gpus)), default=None)
        self.resources = plan_resources(self._planned or list(nodes.values()), options, trials)
        training = [key for key in nodes if self.resources.capacity([nodes[key]])]
        for each in requirements:
            if problems := list(filter(None, self._ask(training, check_node, each))):
                raise InputError(problems[0])

    def workers(self) -> int:
        """Count the jobs that can run at once, on the nodes that are up or planned."""
        when, count = self._counted
        if time.monotonic() - when >= _RECOUNT_SECONDS:
            count = self.resources.capacity(list(live_nodes().values()))
            count = max(count, self.resources.capacity(self._planned))
            self._counted = time.monotonic(), count
        return count

    def max_concurrent(self) -> int:
        """Count the jobs to hand out. Jobs that wait for a node make an autoscaler add one."""
        may_grow_unseen = not self.is_private and not self._planned  # as under KubeRay
        return self.workers() + may_grow_unseen

    def share_for(self, job: TrialJob | ScoringJob) -> TrialResources:
        """Choose a job's resources, with more of a card if it needs more memory than most."""
        least = job.least_gpus
        if not least and self._gpu_gib and 0 < self.resources.gpus < 1 and job.kind == "trial":
            config = TrialConfig.from_stored(job.params, job.code).with_encoders(job.encoders)
            least = gpu_gib_needed(config, job.requirements.image_size) / self._gpu_gib
        return self.resources.with_gpus(least)

    def run(self, pool: Pool, should_stop: Callable[[], bool]) -> None:
        tuner = tune.Tuner(
            TrialWorker,
            tune_config=tune.TuneConfig(
                search_alg=_PoolSearcher(pool, self),
                scheduler=_PoolScheduler(pool),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(self._scratch),
                stop=_Stopper(lambda: pool.error is not None or should_stop()),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        )
        with suppress(_Stop):
            tuner.fit()

    def _ask(self, nodes: Iterable[str], question: Callable[..., Any], *given: Any) -> list[Any]:
        remote: Any = ray.remote(question)
        waiting = {
            remote.options(
                num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(key, soft=False)
            ).remote(*given): key
            for key in nodes
        }
        answers, deadline = [], time.monotonic() + _ANSWER_SECONDS
        while waiting and not self._should_stop():
            if time.monotonic() > deadline:
                raise InputError("A node does not answer. Check that all nodes reach each other.")
            for answer in ray.wait(list(waiting), timeout=0.2)[0]:
                key = waiting.pop(answer)
                try:
                    answers.append(ray.get(answer))
                except RayError as error:
                    # A spot machine may go at any time.
                    if key in live_nodes():
                        raise InputError(f"A node cannot run fewsweep: {error}") from None
        return answers


class TrialWorker(tune.Trainable):
    """Trains only while Tune waits for a step, so a pruned or paused trial goes no further."""

    _broke_cuda = False

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        cpus, gpus = config["share"]
        return tune.PlacementGroupFactory([{"CPU": cpus, "GPU": gpus}])

    def setup(self, config: dict[str, Any]) -> None:
        share, node = TrialResources(*config["share"]), ray.get_runtime_context().get_node_id()
        tune_process()
        torch.set_num_threads(max(1, int(share.cpus)))
        job: TrialJob | ScoringJob = TypeAdapter(TrialJob | ScoringJob).validate_json(config["job"])
        self._reports = run_job(job, share, node)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._broke_cuda:
            os._exit(1)  # the driver offers the trial again, to a new process
        self.setup(new_config)
        release_memory()
        return True

    def step(self) -> dict[str, Any]:
        report = next(self._reports)
        self._broke_cuda = report.broke_cuda
        return {"report": report.model_dump_json()}


@contextmanager
def _capture_error(pool: Pool) -> Iterator[None]:
    """Keep an error in the pool, to be raised later. Tune would wrap it in one of its own."""
    try:
        yield
    except Exception as error:
        pool.failure = pool.error or error


class _Stateless:
    """Tune pickles these for `Tuner.restore`, which is never used: the study is the state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _PoolSearcher(_Stateless, Searcher):
    def __init__(self, pool: Pool, executor: RayExecutor) -> None:
        super().__init__()
        self._pool, self._executor = pool, executor
        self._note_at = time.monotonic() + _WAIT_SECONDS
        self._shares: dict[tuple[int, int], TrialResources] = {}  # by a job's source and number

    def suggest(self, trial_id: str) -> Any:
        pool = self._pool
        if any(pool.assigned):
            self._note_at = time.monotonic() + _WAIT_SECONDS
        elif time.monotonic() > self._note_at and not self._executor.is_private:
            self._note_at = math.inf
            log.warning("Waiting for a free worker. `ray status` shows what the cluster is doing.")
        with _capture_error(pool):
            if self._has_room() and (found := pool.next_job()):
                source, job = found
                share = self._shares[source, job.number] = self._executor.share_for(job)
                config = {"source": source, "number": job.number, "job": job.model_dump_json()}
                return config | {"share": astuple(share)}
        # A trial that is running may lose its worker, and be offered again.
        return None if pool.assigned and not pool.error else Searcher.FINISHED

    def _has_room(self) -> bool:
        """Say whether to hand out another job. One with a larger share counts as several."""
        usual, taken = self._executor.resources, 0
        for key, source in self._pool.sources.items():
            for number, start in source.assigned.items():
                share = self._shares[key, number]
                # Smaller jobs would keep taking the room that a large one is waiting for.
                if share != usual and not start and any(self._pool.assigned):
                    return False
                taken += round(share.gpus / usual.gpus) if usual.gpus else 1
        return not taken or taken < self._executor.max_concurrent()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing, since `_PoolScheduler` has told the pool."""

    def save(self, checkpoint_path: str) -> None:
        """Save nothing, since the study is the state."""


class _PoolScheduler(_Stateless, FIFOScheduler):
    """Passes on results. Tune shows all of them to its scheduler, but not to its searcher."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self._pool = pool

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        report = TrialReport.model_validate_json(result["report"])
        with _capture_error(self._pool):
            if self._pool.on_report(trial.config["source"], report):
                return self.CONTINUE
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        with _capture_error(self._pool):
            details = Path(trial.error_file).read_text() if trial.error_file else ""
            source, number = self._pool.sources[trial.config["source"]], trial.config["number"]
            source.on_worker_lost(number, details.partition("\n")[2], live_nodes())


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

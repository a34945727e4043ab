"""fewsweep's side of each comparison, through the code that `train` and the workers run."""

import itertools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Barrier

import torch

from fewsweep.models.settings import Value
from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.data.storage import LocalFolder
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.phases.episodic import WARM_UP, EpisodicPhase
from fewsweep.pipeline.training.process import tune_process
from fewsweep.pipeline.training.scores import Evaluation
from fewsweep.pipeline.training.scoring import score_episodes
from fewsweep.pipeline.training.trainer import Trainer, build_trainer

from .measuring import Gauge, Timing, Workload, pace


def open_trainer(pack: Path, folder: Path, device: str, settings: dict[str, Value]) -> Trainer:
    config = TrialConfig.parse(settings)
    return build_trainer(config, Pack.open(pack), LocalFolder(folder), folder, torch.device(device))


def episodic_phase(trainer: Trainer) -> EpisodicPhase:
    return next(phase for phase in trainer.phases if isinstance(phase, EpisodicPhase))


@contextmanager
def _trainer(job: Workload) -> Iterator[Trainer]:
    tune_process()
    torch.set_num_threads(job.threads)
    settings: dict[str, Value] = {"method": job.method, "shot": job.shot, "queries": job.queries}
    settings |= {"lr_halve_every": 0, **job.settings}
    with tempfile.TemporaryDirectory() as scratch:
        trainer = open_trainer(job.data.pack, Path(scratch), job.device, settings)
        first = (
            episodic_phase(trainer).loader.episodes[0]
            if job.split == "train"
            else trainer.validator.episodes[0]
        )
        if "train_way" not in job.settings:  # which no baseline is timed with
            assert (first == job.episodes[0]).all(), "The baseline is given other episodes."
        yield trainer


def _warmed(job: Workload, work: Callable[[int], object]) -> Callable[[], object]:
    """Each call of what it returns does the next episode."""
    numbers = itertools.count()
    for _ in range(WARM_UP + 1 if job.device == "cuda" else 2):
        work(next(numbers))
    return lambda: work(next(numbers))


def _median_pace(job: Workload, work: Callable[[int], object]) -> Timing:
    gauge, step = Gauge(job.device), _warmed(job, work)
    return gauge.timing(statistics.median(pace(step, job.seconds, job.device) for _ in range(3)))


def train(job: Workload) -> Timing:
    with _trainer(job) as trainer:
        return _median_pace(
            job, lambda episode: episodic_phase(trainer).step(range(episode, episode + 1))
        )


def score(job: Workload) -> Timing:
    """All the episodes, with the encoding of their images."""
    with _trainer(job) as trainer:
        gauge, began = Gauge(job.device), time.perf_counter()
        given = (trainer.validator.preprocessing, trainer.validator.images, job.episodes)
        score_episodes(trainer.network, *given, trainer.validator.shape)
        return gauge.timing((time.perf_counter() - began) / len(job.episodes))


def time_round(job: Workload, val_episodes: int) -> tuple[float, float]:
    """Seconds for a step and for an evaluation, to size a trial by."""
    settings = {"episodes": 8, "eval_every": 4, "val_episodes": val_episodes}
    with _trainer(replace(job, settings=dict(settings))) as trainer:
        first, last = (progress.evaluation for progress in trainer.run() if progress.evaluation)
    return (last.train_seconds - first.train_seconds) / 4, last.score_seconds - first.score_seconds


def learn(pack: Path, folder: Path, device: str, settings: dict[str, Value]) -> list[Evaluation]:
    tune_process()
    progress = open_trainer(pack, folder, device, settings).run()
    return [each.evaluation for each in progress if each.evaluation]


def train_together(job: Workload, trials: int) -> Timing:
    """In a process each, as Ray runs them. The seconds are for an episode of any of them."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(trials, context) as pool:
        barrier = manager.Barrier(trials, timeout=120)
        results = list(pool.map(_train_beside, [job] * trials, [barrier] * trials))
    timings, starts, counts = zip(*results, strict=True)
    ends = [start + timing.seconds * count for timing, start, count in results]
    seconds = (max(ends) - min(starts)) / sum(counts)
    return Timing(seconds, sum(t.peak for t in timings), sum(t.growth for t in timings))


def _train_beside(job: Workload, barrier: Barrier) -> tuple[Timing, float, int]:
    """Also when it started, and how many episodes it did."""
    with _trainer(job) as trainer:
        gauge, done = Gauge(job.device), []
        step = _warmed(
            job, lambda episode: episodic_phase(trainer).step(range(episode, episode + 1))
        )
        barrier.wait()
        start = time.monotonic()
        seconds = pace(lambda: done.append(step()), 3 * job.seconds, job.device)
        return gauge.timing(seconds), start, len(done)

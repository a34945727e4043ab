"""A job as Ray Tune runs it: a trial, or the scoring of one on test classes."""

import os
import platform
import tempfile
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import ray
import torch
from pydantic import TypeAdapter
from ray import tune

from ....models.devices import best_device, gpu_problem
from ....models.errors import (
    FREE_SPACE,
    Damaged,
    FewsweepError,
    Replaced,
    StorageError,
    is_full_disk,
    is_out_of_memory,
)
from ...data.pack import Pack
from ...data.progress import Stage, describe_count
from ...data.storage import open_folder
from ...data.transfer import fetch_pack, open_pack
from ...training.build import build_trainer
from ...training.config import TrialConfig
from ...training.evaluation import read_test_classes
from ...training.process import has_broken_cuda, release_memory, tune_process
from ...training.scores import Reading
from ...workspace import trial_path
from ..storage.retrieval import load_trial, model_contents
from .leased_folder import LeasedFolder, with_retries
from .messages import Job, ScoringJob, TrialJob, TrialReport, WorkerInfo
from .node_info import NO_GPU, node_cache
from .node_requirements import on_this_node, require_versions
from .resources import TrialResources

_REPORT_SECONDS = 1.0

_JOBS: TypeAdapter[TrialJob | ScoringJob] = TypeAdapter(TrialJob | ScoringJob)


class TrialWorker(tune.Trainable):
    """It trains only while Tune waits for a step, so a pruned trial goes no further."""

    _has_cuda_error: ClassVar[bool] = False

    def setup(self, config: dict[str, Any]) -> None:
        self._reports = _reports(_JOBS.validate_json(config["job"]))

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if TrialWorker._has_cuda_error:
            os._exit(1)  # the driver offers the trial again, to a new process
        self.setup(new_config)
        release_memory()
        return True

    def step(self) -> dict[str, Any]:
        return {"report": next(self._reports).model_dump_json()}


def trial_device(resources: TrialResources) -> torch.device:
    """Ray does not hide the GPUs from a trial that has no share of them."""
    return best_device() if resources.gpus else torch.device("cpu")


def _reports(job: TrialJob | ScoringJob) -> Iterator[TrialReport]:
    number, device = job.number, trial_device(job.resources)
    here = ray.get_runtime_context().get_node_id()
    info = WorkerInfo(node=here, host=platform.node())
    yield TrialReport(number=number, start=info, note=_why_no_gpu(job, device))
    tune_process()
    torch.set_num_threads(job.resources.threads)
    try:
        if device.type == "cuda":
            # So that a greedy trial runs out of memory alone, and its neighbours do not.
            torch.cuda.set_per_process_memory_fraction(float(job.resources.gpus))
        pack, cache = _pack(job), job.cache or node_cache()
        if isinstance(job, TrialJob):
            yield from _train(job, pack, cache, device)
        else:
            yield TrialReport(number=number, reading=_score(job, pack, cache, device))
    except (StorageError, Damaged, Replaced) as error:
        yield TrialReport(number=number, node_error=on_this_node(error))
    except (Exception, SystemExit) as error:
        if is_full_disk(error):
            yield TrialReport(number=number, node_error=on_this_node(f"{error}. {FREE_SPACE}"))
            return
        TrialWorker._has_cuda_error = has_broken_cuda(error, device)
        yield TrialReport(
            number=number,
            failure=_reason(error, job),
            traceback=traceback.format_exc(),
            # An index out of range is the method's fault, though it too needs a new process.
            is_gpu_error=TrialWorker._has_cuda_error and "device-side assert" not in str(error),
        )


def _train(job: TrialJob, pack: Pack, cache: Path, device: torch.device) -> Iterator[TrialReport]:
    number = job.number
    config = TrialConfig.from_stored(job.params, job.code).with_encoders(job.encoders)
    config = replace(config, other_depths=job.tuned_depths)
    trainer = build_trainer(config, pack, LeasedFolder(job), cache, device)
    if trainer.damage:
        yield TrialReport(number=number, note=trainer.damage)
    for stage in _now_and_then(trainer.prepare()):
        yield TrialReport(number=number, stage=stage)
    for episodes, evaluation in trainer.run():
        is_last = episodes >= trainer.record.budget
        yield TrialReport(number=number, episodes=episodes, evaluation=evaluation, is_last=is_last)


def _score(job: ScoringJob, pack: Pack, cache: Path, device: torch.device) -> Reading:
    sweep = open_folder(job.requirements.folder)
    source = sweep / trial_path(job.trial)
    files = with_retries(source, lambda: model_contents(source))
    with tempfile.TemporaryDirectory() as scratch:
        try:
            model = load_trial(files, source, job.params, job.trained_on, Path(scratch), device)
        except Damaged as error:  # which costs this reading, and does not stop the rest
            raise FewsweepError(f"{error} Delete {sweep} to have it trained again.") from None
    return read_test_classes(model, pack, cache)


def _now_and_then(stages: Iterator[Stage]) -> Iterator[str]:
    starts: dict[str, tuple[float, int]] = {}
    reported = time.monotonic()
    for name, done, total in stages:
        now = time.monotonic()
        began, first = starts.setdefault(name, (now, done))
        if now - reported >= _REPORT_SECONDS:
            reported = now
            yield describe_count(name, done, total, done - first, now - began) if total else name


def _why_no_gpu(job: Job, device: torch.device) -> str | None:
    """For a node that joined later. The driver says each note once."""
    if device.type == "cuda" or not job.resources.gpus:
        return None
    return gpu_problem() or NO_GPU


def _reason(error: BaseException, job: Job) -> str:
    text = str(error).strip().partition("\n")[0]
    if isinstance(error, torch.OutOfMemoryError):
        return (
            f"Out of memory on its {job.resources.gpus:g} of a GPU. Raise --gpus-per-trial, or "
            "lower train_queries."
        )
    if is_out_of_memory(error):
        return f"Out of memory. Lower train_queries, or pack at a smaller --size. {text}".strip()
    return text if isinstance(error, FewsweepError) else f"{type(error).__name__}: {text}"


def _pack(job: Job) -> Pack:
    """The trial's pack. Failing to get it is a storage error, which does not fail the trial."""
    requirements = job.requirements
    try:
        if job.cache:
            return open_pack(requirements.pack, job.cache, requirements.pack_digest)
        # A node that joined after the launch has not been asked yet.
        require_versions(requirements)
        return _fetched(requirements.pack, requirements.pack_digest)
    except FewsweepError as error:
        raise StorageError(str(error)) from None


@cache
def _fetched(location: str, digest: str) -> Pack:
    return with_retries(location, lambda: fetch_pack(open_folder(location), digest, node_cache()))

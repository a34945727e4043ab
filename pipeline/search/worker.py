"""Running one job, which is a trial or its scoring on test classes, and reporting as it goes."""

import platform
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TypeVar

import torch

from ...models.devices import CPU, choose_device, gpu_problem
from ...models.errors import (
    FREE_SPACE,
    Damaged,
    FewsweepError,
    InputError,
    Replaced,
    StorageError,
    is_full_disk,
    is_out_of_gpu_memory,
    is_out_of_memory,
)
from ...models.method_files import own_device_fault
from ..data.pack import Pack
from ..data.progress import Stage, describe_count
from ..data.storage import Files, open_folder
from ..data.transfer import fetch_pack, open_pack
from ..training.config import TrialConfig
from ..training.evaluation import read_test_classes
from ..training.process import has_broken_cuda, is_occupied
from ..training.scores import TestScore
from ..training.trainer import build_trainer
from ..workspace import trial_path
from .jobs import Pool, ScoringJob, TrialJob, TrialReport, WorkerInfo
from .lease import holds_lease
from .node import NodeRequirements, node_cache, on_this_node, require_versions
from .resources import ClusterOptions, TrialResources
from .retrieval import load_trial, model_contents

_REPORT_SECONDS = 1.0
# A worker waits this long for storage to come back.
_OUTAGE_SECONDS = 600.0
# So that a quarter or a third of a card becomes a half, and a half becomes the whole.
_GROWTH, _LEAST_GROWN = 1.5, 0.25
T = TypeVar("T")
_LESS_MEMORY = "Lower train_queries, or pack at a smaller --size."
_NO_GPU = "PyTorch finds no GPU. In a container, put the driver's libraries on LD_LIBRARY_PATH."
_OCCUPIED = "another program is using the GPU. Stop it, or choose cards with CUDA_VISIBLE_DEVICES."


class InProcessExecutor:
    """Runs jobs one after another in this process, with no Ray. It is for tests and debugging."""

    def __init__(self, options: ClusterOptions) -> None:
        gpus = options.gpus_per_trial or int(local_device(options).type == "cuda")
        self._resources = TrialResources(1, gpus)

    def workers(self) -> int:
        return 1

    def run(self, pool: Pool, should_stop: Callable[[], bool]) -> None:
        while not should_stop() and (found := pool.next_job()):
            source, job = found
            for report in run_job(job, self._resources.with_gpus(job.least_gpus), node="here"):
                if not pool.on_report(source, report) or should_stop():
                    break


def trial_device(resources: TrialResources) -> torch.device:
    """Choose a job's device. Ray does not hide the GPUs from one that has no share of them."""
    return choose_device() if resources.gpus else CPU


def local_device(options: ClusterOptions) -> torch.device:
    """Choose the device for a launch's own work, such as storing features or timing a trial."""
    return CPU if options.gpus_per_trial == 0 else choose_device()


def run_job(job: TrialJob | ScoringJob, share: TrialResources, node: str) -> Iterator[TrialReport]:
    """Yield a job's reports. It works only while the next is awaited, so it can be left at any."""
    number, device = job.number, trial_device(share)
    yield TrialReport(number=number, start=WorkerInfo(node=node, host=platform.node()))
    if share.gpus and device.type != "cuda":
        problem = (
            f"a trial was given a GPU, and cannot use it. {gpu_problem() or _NO_GPU} To train on "
            "the CPUs, give --gpus-per-trial 0."
        )
        yield TrialReport(number=number, gpu_problem=on_this_node(problem))
        return
    try:
        if device.type == "cuda":
            # So that a greedy trial runs out of memory alone, and its neighbours do not.
            torch.cuda.set_per_process_memory_fraction(float(share.gpus))
        pack, cache = _pack(job.requirements), job.requirements.cache or node_cache()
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
        broke_cuda = has_broken_cuda(error, device)
        # cuDNN passes over each algorithm that runs out of memory, and then says that none is left.
        lacks_memory = is_out_of_gpu_memory(error) or "unable to find an engine" in str(error)
        if lacks_memory and 0 < share.gpus < 1:
            more = share.with_gpus(max(_GROWTH * share.gpus, _LEAST_GROWN)).gpus
            note = f"A trial ran out of memory on {share.gpus:g} of a GPU, and resumes on {more:g}."
            yield TrialReport(number=number, needs_gpus=more, note=note, broke_cuda=broke_cuda)
            return
        if "busy or unavailable" in str(error) or (lacks_memory and is_occupied(device)):
            yield TrialReport(number=number, gpu_problem=on_this_node(_OCCUPIED))
            return
        yield TrialReport(
            number=number,
            failure=_reason(error),
            traceback=traceback.format_exc(),
            broke_cuda=broke_cuda,
            # An index out of range is the method's fault, though it too needs a new process.
            is_gpu_error=broke_cuda and "device-side assert" not in str(error),
        )


def _train(job: TrialJob, pack: Pack, cache: Path, device: torch.device) -> Iterator[TrialReport]:
    number = job.number
    config = TrialConfig.from_stored(job.params, job.code).with_encoders(job.encoders)
    config = replace(config, other_depths=job.fine_tuned_depths)
    trainer = build_trainer(config, pack, LeasedFolder(job), cache, device)
    if trainer.damage:
        yield TrialReport(number=number, note=trainer.damage)
    for stage in _now_and_then(trainer.prepare()):
        yield TrialReport(number=number, stage=stage)
    for episodes, evaluation in trainer.run():
        is_last = episodes >= trainer.record.budget
        yield TrialReport(number=number, episodes=episodes, evaluation=evaluation, is_last=is_last)


def _score(job: ScoringJob, pack: Pack, cache: Path, device: torch.device) -> TestScore:
    sweep = open_folder(job.requirements.folder)
    source = sweep / trial_path(job.trial)
    files = _with_retries(source, lambda: model_contents(source))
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


def _reason(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0]
    if is_out_of_gpu_memory(error):
        return f"Out of memory on a whole GPU. {_LESS_MEMORY}"
    if is_out_of_memory(error):
        return f"Out of memory. {_LESS_MEMORY} {text}".strip()
    if isinstance(error, FewsweepError):
        return text
    return own_device_fault(error) or f"{type(error).__name__}: {text}"


def _pack(requirements: NodeRequirements) -> Pack:
    """Open the job's pack. Failing to get it is a storage error, which does not fail the trial."""
    location, digest, grouping = requirements.pack, requirements.pack_digest, requirements.grouping
    try:
        if requirements.cache:
            return open_pack(location, requirements.cache, digest).grouped_as(grouping)
        # A node that joined after the launch has not been asked yet.
        require_versions(requirements)
        return _fetched(location, digest, grouping)
    except FewsweepError as error:
        raise StorageError(str(error)) from None


@cache
def _fetched(location: str, digest: str, grouping: str | None) -> Pack:
    return _with_retries(
        location, lambda: fetch_pack(open_folder(location), digest, node_cache(), grouping)
    )


class LeasedFolder(Files):
    """A trial's folder, written only while this launch holds the sweep's lease."""

    def __init__(self, job: TrialJob) -> None:
        self._sweep, self._lease = open_folder(job.requirements.folder), job.requirements.lease
        self._folder = self._sweep / trial_path(job.number)

    def __str__(self) -> str:
        return str(self._folder)

    def read(self, name: str) -> bytes | None:
        return self._use(lambda: self._folder.read(name))

    def write(self, files: Mapping[str, bytes]) -> None:
        self._use(lambda: self._folder.write(files))

    def remove(self, name: str) -> None:
        self._use(lambda: self._folder.remove(name))

    def _use(self, action: Callable[[], T]) -> T:
        def while_ours() -> T:
            if not holds_lease(self._sweep, self._lease):
                raise StorageError(f"{self._sweep} is not shared, or another driver has taken it.")
            return action()

        return _with_retries(self._folder, while_ours)


def _with_retries(place: object, action: Callable[[], T]) -> T:
    """Do something with storage, and wait out any outage."""
    deadline = time.monotonic() + _OUTAGE_SECONDS
    while True:
        try:
            return action()
        except InputError as error:
            raise StorageError(str(error)) from error
        except OSError as error:
            is_refusal = isinstance(error, PermissionError) or "ACCESS_DENIED" in str(error)
            if is_refusal or time.monotonic() > deadline:
                raise StorageError(f"Cannot use {place}: {error}") from error
            time.sleep(3)

"""A trial as Ray Tune runs it."""

import os
import platform
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import ray
import torch
from ray import tune

from ...models.errors import FewsweepError, InputError, StorageError
from ..data.pack import Pack
from ..data.storage import Files, open_folder
from ..data.transfer import fetch_pack
from ..training.config import TrialConfig
from ..training.runtime import best_device, release_memory, tune_process
from ..training.trainer import Trainer
from ..workspace import trial_path
from . import node
from .lease import is_ours
from .messages import Job, Report, Start

# A worker waits this long for storage to come back.
_OUTAGE_SECONDS = 600.0

Result = TypeVar("Result")


class TrialWorker(tune.Trainable):
    """It trains only while Tune waits for a step, so a pruned trial goes no further."""

    _is_spoilt: ClassVar[bool] = False

    def setup(self, config: dict[str, Any]) -> None:
        self._reports = _reports(Job.model_validate_json(config["job"]))

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if TrialWorker._is_spoilt:
            os._exit(1)  # the driver offers the trial again, to a new process
        self.setup(new_config)
        release_memory()
        return True

    def step(self) -> dict[str, Any]:
        return {"report": next(self._reports).model_dump_json()}


def _reports(job: Job) -> Iterator[Report]:
    number, device = job.number, best_device()
    here = ray.get_runtime_context().get_node_id()
    yield Report(number=number, start=Start(node=here, host=platform.node(), device=device.type))
    tune_process()
    torch.set_num_threads(job.share.threads)
    try:
        if device.type == "cuda" and job.share.gpus:
            # So that a greedy trial runs out of memory alone, and its neighbours do not.
            torch.cuda.set_per_process_memory_fraction(float(job.share.gpus))
        pack = _pack(job)
        config = TrialConfig.parse(job.params, job.code)
        trainer = Trainer(config, pack, _Checkpoints(job), job.cache or node.cache(), device)
        for episodes, evaluation in trainer.run():
            is_last = episodes >= trainer.record.budget
            yield Report(number=number, episodes=episodes, evaluation=evaluation, is_last=is_last)
    except StorageError as error:
        yield Report(number=number, obstacle=node.on_this_node(error))
    except (Exception, SystemExit) as error:
        reason = _reason(error, job)
        # After an error in a CUDA kernel, every later call in the process fails too.
        TrialWorker._is_spoilt = isinstance(error, torch.AcceleratorError) or "CUDA" in reason
        yield Report(
            number=number,
            failure=reason,
            traceback=traceback.format_exc(),
            is_gpu_error=TrialWorker._is_spoilt,
        )


def _reason(error: BaseException, job: Job) -> str:
    text = str(error).strip().partition("\n")[0]
    if isinstance(error, torch.OutOfMemoryError):
        return (
            f"Out of memory on its {job.share.gpus:g} of a GPU. Raise --gpus-per-trial, or lower "
            "train_queries."
        )
    if isinstance(error, MemoryError) or "can't allocate memory" in text:
        return f"Out of memory. Lower train_queries, or pack at a smaller --size. {text}".strip()
    return text if isinstance(error, FewsweepError) else f"{type(error).__name__}: {text}"


def _pack(job: Job) -> Pack:
    """A missing pack is never the trial's fault."""
    needs = job.needs
    try:
        if job.cache:
            return Pack.open(Path(needs.pack))
        # A node that joined after the launch has not been asked yet.
        node.require_versions(needs)
        return _fetched(needs.pack, needs.pack_digest)
    except FewsweepError as error:
        raise StorageError(str(error)) from None


@cache
def _fetched(location: str, digest: str) -> Pack:
    return _patiently(location, lambda: fetch_pack(open_folder(location), digest, node.cache()))


class _Checkpoints(Files):
    """A trial's folder, written only while this launch holds the sweep's lease."""

    def __init__(self, job: Job) -> None:
        self._sweep, self._lease = open_folder(job.needs.folder), job.needs.lease
        self._folder = self._sweep / trial_path(job.number)

    def __str__(self) -> str:
        return str(self._folder)

    def read(self, name: str) -> bytes | None:
        return self._use(lambda: self._folder.read(name))

    def write(self, files: Mapping[str, bytes]) -> None:
        self._use(lambda: self._folder.write(files))

    def remove(self, name: str) -> None:
        self._use(lambda: self._folder.remove(name))

    def _use(self, action: Callable[[], Result]) -> Result:
        def while_ours() -> Result:
            if not is_ours(self._sweep, self._lease):
                raise StorageError(f"{self._sweep} is not shared, or another driver has taken it.")
            return action()

        return _patiently(self._folder, while_ours)


def _patiently(place: object, action: Callable[[], Result]) -> Result:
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

"""Connecting to Ray, by default a private one on loopback, and sharing it among trials."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import psutil

from ...models.errors import InputError

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # A worker that is stopped in mid-step has nothing to save.
    "TUNE_FORCE_TRIAL_CLEANUP_S": "2",
}
_DEFAULT_GPUS_PER_TRIAL = 0.5


@dataclass(frozen=True)
class ClusterOptions:
    address: str | None = None
    cpus_per_trial: float | None = None
    gpus_per_trial: float | None = None


@dataclass(frozen=True)
class Share:
    """One trial's resources, and how many such trials fit."""

    cpus: float
    gpus: float
    at_once: int

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


@contextmanager
def connect(address: str | None) -> Iterator[list[dict[str, float]]]:
    """Yields each node's resources. Call it before importing Ray, which reads switches then."""
    os.environ.update(_QUIET)
    with ExitStack() as stack:
        if address in (None, "", "local"):
            _start_private(stack)
        else:
            _join(stack, address)
        import ray

        yield [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _join(stack: ExitStack, address: str | None) -> None:
    import ray

    stack.callback(ray.shutdown)
    try:
        _init(address=address)
    except (ConnectionError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Check --address and RAY_ADDRESS, or "
            "give neither to use this machine."
        ) from None


def _start_private(stack: ExitStack) -> None:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # binds to loopback only
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # or Ray writes one into the user's home
    from ray._private.node import Node

    # Not $TMPDIR: Ray's sockets need a path of at most 43 bytes.
    temp = stack.enter_context(
        tempfile.TemporaryDirectory(prefix="fewsweep-", dir="/tmp", ignore_cleanup_errors=True)
    )
    stack.callback(_shut_down, set(psutil.Process().children(recursive=True)))
    # The dashboard process asks cloud metadata addresses where it is, and has no switch.
    with patch.object(Node, "start_api_server"):
        _init(address="local", include_dashboard=False, _temp_dir=temp)


def _init(**options: Any) -> None:
    import ray

    ray.init(logging_level=logging.CRITICAL, log_to_driver=False, **options)
    for name in ("ray.tune", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _shut_down(not_ours: set[psutil.Process]) -> None:
    """Ray's shutdown returns while some of its processes are still alive."""
    import ray

    started = set(psutil.Process().children(recursive=True)) - not_ours
    ray.shutdown()
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(started, timeout=5)


def share_out(nodes: list[dict[str, float]], options: ClusterOptions, trials: int) -> Share:
    """By default a trial has one core and half a GPU, and more cores if some would be idle."""
    gpus = options.gpus_per_trial
    if gpus is None:
        gpus = _DEFAULT_GPUS_PER_TRIAL if any(node.get("GPU") for node in nodes) else 0
    if gpus > 1:
        raise InputError("A trial trains on one GPU, so --gpus-per-trial must be at most 1.")

    def room(cpus: float) -> int:
        return sum(
            int(min(node.get("CPU", 0) / cpus, node.get("GPU", 0) * int(1 / gpus) if gpus else 1e9))
            for node in nodes
        )

    cpus = options.cpus_per_trial
    if cpus is None:
        cpus, wanted = 1, min(trials, room(1))
        while wanted and room(cpus + 1) >= wanted:
            cpus += 1
    if cpus <= 0 or (cpus > 1 and cpus % 1):
        raise InputError("--cpus-per-trial must be a whole number, or a fraction of one.")
    if not room(cpus):
        most_cpus, most_gpus = (max(n.get(kind, 0) for n in nodes) for kind in ("CPU", "GPU"))
        raise InputError(
            f"No node has {cpus:g} CPUs and {gpus:g} GPUs for a trial: the most are {most_cpus:g} "
            f"and {most_gpus:g}. Lower --cpus-per-trial or --gpus-per-trial."
        )
    return Share(cpus, gpus, room(cpus))

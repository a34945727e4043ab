"""Connecting to Ray: a private one on loopback, or a cluster that is sent this very code."""

import gc
import logging
import os
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
from filelock import FileLock

from ...models.errors import InputError
from ..environment import TORCH_SETTINGS
from .resources import ClusterOptions

_SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # Tune's snapshots cover every trial so far, and nothing reads them.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "2",
    # Or Tune restarts a preempted trial, which the driver offers again too.
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",
    # The searcher limits how many trials are handed out, since a cluster's size changes.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}
# Not $TMPDIR: Ray's sockets need a path of at most 43 bytes.
_TEMP, _TEMP_PREFIX, _OWNER = Path("/tmp"), "fewsweep-", "driver.lock"
_TOKEN = secrets.token_hex(32)  # Ray keeps the first that a process gives it


@contextmanager
def connect(options: ClusterOptions) -> Iterator[Path]:
    """Start or join Ray, and yield a scratch folder.

    Call it before importing Ray, which reads its switches then. It changes the environment and ends
    child processes, so it is only for a dedicated process.
    """
    os.environ.update(_SWITCHES)
    with ExitStack() as stack:
        scratch = stack.enter_context(_scratch())
        if options.is_private:
            _start_private(stack, scratch)
        else:
            _join(stack, str(options.address), scratch)
        yield scratch


@contextmanager
def _scratch() -> Iterator[Path]:
    """Make a temporary folder for Ray, after removing those of drivers that were killed."""
    for owner in _TEMP.glob(f"{_TEMP_PREFIX}*/{_OWNER}"):
        with suppress(OSError):
            # A new one may not be locked yet.
            if time.time() - owner.stat().st_mtime > 5:
                with FileLock(owner, timeout=0):
                    shutil.rmtree(owner.parent)
    with (
        tempfile.TemporaryDirectory("", _TEMP_PREFIX, _TEMP, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, _OWNER)),
    ):
        yield Path(folder)


def _join(stack: ExitStack, address: str, scratch: Path) -> None:
    _require_listener(address)
    from ray.exceptions import AuthenticationError

    stack.callback(_disconnect)
    workers = {"py_modules": [str(_copy_package(scratch))], "env_vars": TORCH_SETTINGS}
    try:
        _init(address=address, runtime_env=workers)
    except AuthenticationError:
        raise InputError(
            f"The cluster at {address} needs its token. Set RAY_AUTH_MODE=token, with the token in "
            "RAY_AUTH_TOKEN or ~/.ray/auth_token."
        ) from None
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {address}. Run this on one of its nodes, with the "
            f"same Python and Ray. {error}"
        ) from None


def _require_listener(address: str) -> None:
    """Refuse a dead address at once. Ray itself would try it for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdecimal():
        raise InputError(
            f"The Ray address {address} must be `auto` or the head's HOST:PORT, such as "
            "10.0.0.5:6379. Run the sweep on one of the cluster's nodes."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Check --address and RAY_ADDRESS, or "
            "give neither to use this machine."
        ) from None


def _copy_package(scratch: Path) -> Path:
    """Copy our code for the workers, laid out as it is installed and not as a checkout is."""
    package = scratch / "fewsweep"
    for part in ("models", "pipeline", "search_spaces"):
        source = Path(__file__).parents[2] / part
        shutil.copytree(source, package / part, ignore=shutil.ignore_patterns("__pycache__"))
    # A regular package, so that it hides whichever fewsweep a node has installed.
    (package / "__init__.py").touch()
    return package


def _start_private(stack: ExitStack, scratch: Path) -> None:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # binds to loopback only
    os.environ["RAY_AUTH_TOKEN"] = _TOKEN  # or Ray writes one into the user's home
    from ray._private.node import Node

    stack.callback(_shut_down, set(psutil.Process().children(recursive=True)))
    # The dashboard process asks cloud metadata addresses where it is, and has no switch.
    with patch.object(Node, "start_api_server"):
        _init(address="local", include_dashboard=False, _temp_dir=str(scratch))


def _init(**options: Any) -> None:
    import ray

    # Ray would exit at once on SIGTERM, and print its workers' deaths on standard output.
    with (
        patch("ray._private.utils.set_sigterm_handler"),
        patch("ray._private.worker.listen_error_messages"),
    ):
        ray.init(logging_level=logging.CRITICAL, log_to_driver=False, **options)
    for name in ("ray.tune", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _disconnect() -> None:
    import ray

    # Ray ends the process if another thread frees one of its references while it shuts down. Tune
    # leaves some in cycles, which a collection in a background writer would free.
    gc.disable()
    try:
        while not _has_collected():
            time.sleep(0.01)
        ray.shutdown()
    finally:
        gc.enable()


def _has_collected() -> bool:
    """Try to collect garbage, which Python skips while another thread is collecting."""
    cycle: list[object] = []
    cycle.append(cycle)
    del cycle
    return gc.collect() > 0


def _shut_down(earlier_children: set[psutil.Process]) -> None:
    """Shut Ray down, and kill the processes that its shutdown leaves alive."""
    started = set(psutil.Process().children(recursive=True)) - earlier_children
    _disconnect()
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(started, timeout=5)

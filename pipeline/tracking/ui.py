"""Serving MLflow's UI on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mlflow.exceptions import MlflowException

from ...models.errors import FewsweepError, InputError
from ..workspace import Workspace
from .store import is_server, open_client, open_registry, registry_uri, require_store, tracking_uri
from .views import view_path

_HOST = "127.0.0.1"
_MAX_LINKS = 10


@contextmanager
def serve_ui(
    workspace: Workspace, port: int
) -> Iterator[tuple[str, "subprocess.Popen[bytes] | None"]]:
    """Start MLflow's UI, and yield its address and its process once it answers.

    If the store is a server, that server's address is yielded, with no process.
    """
    uri, registry = tracking_uri(workspace), registry_uri(workspace)
    require_store(workspace, uri)
    if uri.startswith("http"):
        yield uri, None
        return
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} is not free ({error.strerror}). Give another --port."
        ) from None
    open_client(workspace)  # or the server would upgrade the database, or show old paths
    log = workspace.root / "ui.log"
    # One worker and no job runner: two processes instead of sixteen.
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri]
    command += ["--host", _HOST, "--port", str(port), "--workers", "1"]
    if registry != uri and not is_server(registry):
        command += ["--registry-store-uri", open_registry(workspace).tracking_uri]
    with log.open("wb") as output:
        server = subprocess.Popen(
            command,
            cwd=workspace.root,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not _answers(port):
            if server.poll() is not None:
                raise FewsweepError(f"MLflow's UI did not start. Its output is in {log}.")
            time.sleep(0.2)
        yield f"http://{_HOST}:{port}", server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def view_links(workspace: Workspace, address: str) -> dict[str, str]:
    """List the latest sweeps, each with the address of its saved view."""
    try:
        latest = open_client(workspace).search_experiments(max_results=_MAX_LINKS)
    except MlflowException:  # a server may let in the user's browser, and not this process
        return {}
    paths = {experiment.name: view_path(experiment) for experiment in latest}
    return {name: address.rstrip("/") + path for name, path in paths.items() if path}


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0

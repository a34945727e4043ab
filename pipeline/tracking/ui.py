"""MLflow's UI: serving it on loopback, and saving views that put the best trial first.

MLflow has no API for views. Its UI keeps them as JSON in an experiment's tags, so a browser test
checks that it still reads ours.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException

from ...models.errors import FewsweepError, InputError
from ..comparison.records import ComparisonRecord
from ..search.records import Sweep
from ..workspace import Workspace
from .store import (
    DIGEST_TAG,
    LONGEST_TAG,
    SWEEP_TAG,
    is_server,
    open_client,
    open_registry,
    registry_uri,
    require_store,
    tracking_uri,
)

_HOST = "127.0.0.1"
_MAX_LINKS = 10

_VIEW_KEY = "fewsweep"
_VIEW_TAG = "mlflow.sharedViewState."
_SCORE = "val_accuracy"
_CURVES = (_SCORE, "val_accuracy_current", "train_loss")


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


def save_sweep_views(client: MlflowClient, experiment: str, sweep: Sweep) -> None:
    """Save a view of all trials, and one for each method.

    A parallel chart silently drops a run that lacks one of its axes. So the first view's chart has
    only the keys that all methods search.
    """
    space, ours = sweep.record.space, f"tags.`{SWEEP_TAG}` = '{sweep.record.id}'"
    searched = {
        method: sorted(space.searched(method), key=lambda key: key in space.settings)
        for method in space.methods
    }
    keys = [*dict.fromkeys(key for each in searched.values() for key in each)]
    shared = [key for key in keys if all(key in each for each in searched.values())]
    columns = shared + [key for key in keys if key not in shared]
    views = {"Trials": _state(f"params.method != '' and {ours}", ["method", *shared], columns)}
    for method, own in searched.items() if len(searched) > 1 else ():
        if own:
            views[f"{method} only"] = _state(f"params.method = '{method}' and {ours}", own, own)
    _save(client, experiment, views, sweep.record.started)


def save_comparison_views(client: MlflowClient, experiment: str, record: ComparisonRecord) -> None:
    """Save a view for each pack and shot, within which scores are from the same episodes."""
    keys = ["encoder", "optimiser", "schedule", "lr", "train_way", "train_queries", "class_loss"]
    views = {
        f"{cell.pack}, {cell.shot}-shot": _state(
            f"params.shot = '{cell.shot}' and "
            f"tags.`{DIGEST_TAG}` = '{record.packs[cell.pack].digest}'",
            ["method", *keys],
            ["seed", *keys],
        )
        for cell in record.cells
    }
    _save(client, experiment, views, record.started)


def _state(query: str, axes: Sequence[str], keys: Sequence[str]) -> dict[str, Any]:
    columns = ["params.`method`", f"metrics.`{_SCORE}`", "metrics.`val_ci95`"]
    columns += ["tags.`fewsweep.state`", "metrics.`episodes_trained`", "tags.`fewsweep.pretrained`"]
    columns += [f"params.`{key}`" for key in keys]
    parallel = {"type": "PARALLEL", "selectedParams": axes, "showAllRuns": True}
    charts: list[dict[str, Any]] = [parallel | {"selectedMetrics": ["budget_spent", _SCORE]}]
    curve = {"type": "LINE", "xAxisKey": "step", "lineSmoothness": 0}
    charts += [curve | {"metricKey": key} for key in _CURVES]
    return {
        # Only a complete trial has it, so no pruned one comes before those.
        "orderByKey": "metrics.`val_accuracy_final`",
        "orderByAsc": False,
        "searchFilter": query,
        "selectedColumns": columns,
        "columnOrder": columns,
        "runsHiddenMode": "FIRST_20_RUNS",
        "compareRunSections": [
            {"uuid": _VIEW_KEY, "name": "The sweep", "display": True, "columns": 1}
        ],
        "compareRunCharts": [
            chart | {"uuid": f"{_VIEW_KEY}{place}", "metricSectionId": _VIEW_KEY}
            for place, chart in enumerate(charts)
        ],
        "isAccordionReordered": True,
    }


def _save(
    client: MlflowClient, experiment: str, views: dict[str, dict[str, Any]], started: float
) -> None:
    for place, (name, state) in enumerate(views.items()):
        view = {
            "name": name,
            "createdAt": round(started * 1000) - place,  # the list has the latest first
            "state": json.dumps(state, separators=(",", ":")),
        }
        if len(text := json.dumps(view)) <= LONGEST_TAG:
            client.set_experiment_tag(experiment, f"{_VIEW_TAG}{_VIEW_KEY}{place or ''}", text)


def view_path(experiment: Experiment) -> str | None:
    """Return the path of an experiment's saved view in the UI, if it has one."""
    if _VIEW_TAG + _VIEW_KEY not in experiment.tags:
        return None
    query = f"viewStateShareKey={_VIEW_KEY}&workflowType=machine_learning"
    return f"/#/experiments/{experiment.experiment_id}/runs?{query}"

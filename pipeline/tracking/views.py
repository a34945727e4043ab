"""Saved views in MLflow's UI: the columns and charts that matter, with the best trial first.

MLflow has no API for views. Its UI keeps them as JSON in an experiment's tags, so a browser test
checks that it still reads ours.
"""

import json
from collections.abc import Sequence
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment

from ..comparison.records import ComparisonRecord
from ..search.records import Sweep
from .store import DIGEST_TAG, LONGEST_TAG, SWEEP_TAG

_KEY = "fewsweep"
_TAG = "mlflow.sharedViewState."
_SCORE = "val_accuracy"
_CURVES = (_SCORE, "val_accuracy_current", "train_loss")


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
        "compareRunSections": [{"uuid": _KEY, "name": "The sweep", "display": True, "columns": 1}],
        "compareRunCharts": [
            chart | {"uuid": f"{_KEY}{place}", "metricSectionId": _KEY}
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
            client.set_experiment_tag(experiment, f"{_TAG}{_KEY}{place or ''}", text)


def view_path(experiment: Experiment) -> str | None:
    """Return the path of an experiment's saved view in the UI, if it has one."""
    if _TAG + _KEY not in experiment.tags:
        return None
    query = f"viewStateShareKey={_KEY}&workflowType=machine_learning"
    return f"/#/experiments/{experiment.experiment_id}/runs?{query}"

"""A saved view of a sweep in MLflow's UI: the columns and charts that matter, best trial first.

MLflow has no API for views. Its UI keeps them as JSON in an experiment's tags, so a browser test
checks that it still reads ours.
"""

import json
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment

from ..search.study.records import Sweep
from .parent_run import LONGEST_TAG, SWEEP_TAG

_KEY = "fewsweep"
_TAG = f"mlflow.sharedViewState.{_KEY}"
_SCORE = "val_accuracy"
_CURVES = (_SCORE, "val_accuracy_current", "train_loss")
_MAX_CHARTS = 4


def save_view(client: MlflowClient, experiment: str, sweep: Sweep) -> None:
    space = sweep.record.space
    searched = {
        method: sorted(space.searched(method), key=lambda key: key in space.settings)
        for method in space.methods
    }
    keys = [*dict.fromkeys(key for each in searched.values() for key in each)]
    keys = sorted(keys, key=lambda key: key in space.settings)
    columns = [f"metrics.`{_SCORE}`", "metrics.`val_ci95`", "tags.`fewsweep.state`"]
    columns += ["tags.`fewsweep.pretrained`"] * any(trial.pretrained for trial in sweep.trials)
    columns += [f"params.`{key}`" for key in keys]
    # This kind of chart drops a run that lacks one of its axes, so each method has its own.
    charts: list[dict[str, Any]] = [
        {"type": "PARALLEL", "selectedParams": axes, "selectedMetrics": [_SCORE]}
        | {"showAllRuns": True}
        for axes in searched.values()
        if axes
    ][:_MAX_CHARTS]
    curve = {"type": "LINE", "xAxisKey": "step", "lineSmoothness": 0}
    charts += [curve | {"metricKey": key} for key in _CURVES]
    state = {
        "orderByKey": f"metrics.`{_SCORE}`",
        "orderByAsc": False,
        "searchFilter": f"params.method != '' and tags.`{SWEEP_TAG}` = '{sweep.record.id}'",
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
    made = round(sweep.record.started * 1000)
    view = {"name": "Trials", "createdAt": made, "state": json.dumps(state, separators=(",", ":"))}
    if len(text := json.dumps(view)) <= LONGEST_TAG:
        client.set_experiment_tag(experiment, _TAG, text)


def view_path(experiment: Experiment) -> str | None:
    """What follows the UI's address, if the experiment is a sweep."""
    if _TAG not in experiment.tags:
        return None
    query = f"viewStateShareKey={_KEY}&workflowType=machine_learning"
    return f"/#/experiments/{experiment.experiment_id}/runs?{query}"

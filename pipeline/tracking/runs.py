"""Sweeps and comparisons as MLflow runs: one parent, and exactly one child for each trial."""

import time
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from ...search_spaces.space import Space
from ..comparison.records import ComparisonState
from ..search.background_writer import BackgroundWriter
from ..search.lease import read_lease
from ..search.lookup import SweepLocation
from ..search.records import Sweep, TrialRecord
from ..search.tuning_policy import fine_tuned_blocks
from ..training.scores import best_evaluation
from ..workspace import Workspace
from .artifacts import SweepArtifacts
from .store import (
    DIGEST_TAG,
    LONGEST_TAG,
    SWEEP_TAG,
    experiment_id,
    has_store,
    open_client,
    require_supported_stores,
)
from .ui import save_comparison_views, save_sweep_views

_REPORTED_TAG = "fewsweep.trials_in_report"
_REASON_TAG = "fewsweep.reason"

TRIAL_TAG = "fewsweep.trial"
STATE_TAG = "fewsweep.state"
PRETRAINED_TAG = "fewsweep.pretrained"

_STATUS = {
    "complete": "FINISHED",
    "pruned": "FINISHED",
    "failed": "FAILED",
    "unfinished": "KILLED",
    "running": "RUNNING",
    "waiting": "SCHEDULED",
    "paused": "SCHEDULED",
}
_ENDED = ("FINISHED", "FAILED")
_SHORT_KEYS = {"bilinear_dim": "d", "k": "k", "alpha": "a", "beta": "b", "alignment_loss": ""}

_COMPARISON_TAG = "fewsweep.comparison"


@dataclass(frozen=True)
class ParentRun:
    """A sweep's or a comparison's own run, which holds what concerns all of its trials."""

    client: MlflowClient
    run_id: str
    artifacts: SweepArtifacts

    def attach(self, name: str, text: str) -> None:
        self.artifacts.log_text(self.client, self.run_id, name, text)

    def describe(self, markdown: str) -> None:
        self.client.set_tag(self.run_id, "mlflow.note.content", markdown[:LONGEST_TAG])

    def attach_report(self, sweep: Sweep, name: str, page: str) -> None:
        self.attach(name, page)
        self.client.set_tag(self.run_id, _REPORTED_TAG, _ended(sweep))

    def has_report(self, sweep: Sweep) -> bool:
        """Whether the attached report covers all the trials that have ended."""
        return self.client.get_run(self.run_id).data.tags.get(_REPORTED_TAG) == _ended(sweep)


def find_parent(workspace: Workspace, sweep: Sweep) -> ParentRun | None:
    if not has_store(workspace):
        return None
    client = open_client(workspace)
    if (experiment := client.get_experiment_by_name(sweep.experiment)) is None:
        return None
    query = f"tags.`{SWEEP_TAG}` = '{sweep.record.id}' and attributes.run_name = '{sweep.name}'"
    runs = client.search_runs([experiment.experiment_id], query)
    parents = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    artifacts = SweepArtifacts(workspace, sweep.experiment, sweep.record.storage)
    return next((ParentRun(client, run.info.run_id, artifacts) for run in parents), None)


def _ended(sweep: Sweep) -> str:
    return str(len(sweep.trials) - sweep.count("unfinished"))


class SweepRuns:
    """The runs of one sweep in MLflow. Writing the same sweep again changes nothing."""

    def __init__(self, workspace: Workspace, sweep: Sweep, is_driver: bool = False) -> None:
        """Find the runs. Only a driver deletes stale ones, as only it knows the latest state."""
        self._space = sweep.record.space
        self.client = open_client(workspace)
        self.artifacts = SweepArtifacts(workspace, sweep.experiment, sweep.record.storage)
        self._experiment = experiment_id(
            self.client, sweep.experiment, self.artifacts.experiment_location
        )
        self._tags = {SWEEP_TAG: sweep.record.id, DIGEST_TAG: sweep.record.pack_digest}
        self._run_ids: dict[int, str] = {}
        # What each run shows already: its status, and how many evaluations.
        self._shown: dict[int, tuple[str, int]] = {}
        parent = None
        for run in _find_runs(self.client, self._experiment, sweep.record.id):
            tag = run.data.tags.get(TRIAL_TAG)
            if tag is None and parent is None:
                parent = run.info.run_id
            elif tag is None or int(tag) in self._run_ids or _is_stale(run, sweep, int(tag)):
                if is_driver:
                    self.client.delete_run(run.info.run_id)
            else:
                number = int(tag)
                self._run_ids[number] = run.info.run_id
                trial = sweep.trials[number]
                if _was_reopened(run, trial):
                    self.client.delete_tag(run.info.run_id, _REASON_TAG)
                    self.client.update_run(run.info.run_id, "SCHEDULED")
                elif run.info.status in _ENDED:
                    self._shown[number] = (run.info.status, len(trial.history))
        self._parent = parent or self._create(sweep.name, sweep.record.started, {})
        self._parent_shown: tuple[str, int | None] | None = None
        self.parent = ParentRun(self.client, self._parent, self.artifacts)
        self.parent.attach("space.yaml", sweep.record.space_yaml())
        if not sweep.record.comparison:
            save_sweep_views(self.client, self._experiment, sweep)

    def run_id(self, number: int) -> str:
        return self._run_ids[number]

    def write(self, sweep: Sweep) -> None:
        for trial in sweep.trials:
            self.write_trial(trial, sweep.activity(trial))
        self._write_parent(sweep)

    def write_trial(self, trial: TrialRecord, activity: str) -> None:
        status = _STATUS[activity]
        shown = self._shown.get(trial.number)
        if shown == (status, len(trial.history)):
            return
        if trial.number not in self._run_ids:
            tags = {TRIAL_TAG: str(trial.number), "mlflow.parentRunId": self._parent}
            self._run_ids[trial.number] = self._create(
                run_name(self._space, trial), trial.started, tags
            )
        run_id = self._run_ids[trial.number]
        tags = {STATE_TAG: activity}
        if trial.reason:
            tags[_REASON_TAG] = trial.reason[:1000]
        if trial.pretrained:
            tags[PRETRAINED_TAG] = trial.pretrained
        if trial.is_default:
            tags["fewsweep.defaults"] = "true"
        self.client.log_batch(
            run_id,
            metrics=_metrics(trial, since=shown[1] if shown else 0),
            params=[] if shown else [Param(key, str(value)) for key, value in trial.params.items()],
            tags=[RunTag(key, value) for key, value in tags.items()],
        )
        if trial.traceback:
            self.artifacts.log_text(self.client, run_id, "traceback.txt", trial.traceback)
        # The status comes last, so that a closed run is known to be whole.
        self._set_status(run_id, status, trial.ended)
        self._shown[trial.number] = (status, len(trial.history))

    def _write_parent(self, sweep: Sweep) -> None:
        status = "FINISHED" if not sweep.remaining else "RUNNING" if sweep.driver else "KILLED"
        best = sweep.best
        shown = (status, best.number if best else None)
        if shown == self._parent_shown:
            return
        if best and best.score:
            self.client.set_tag(
                self._parent, "fewsweep.best", f"{run_name(self._space, best)}: {best.score}"
            )
        ends = [trial.ended for trial in sweep.trials if trial.ended and not sweep.remaining]
        self._set_status(self._parent, status, max(ends, default=None))
        self._parent_shown = shown

    def _create(self, name: str, started: float, tags: dict[str, str]) -> str:
        run = self.client.create_run(self._experiment, _millis(started), self._tags | tags, name)
        return run.info.run_id

    def _set_status(self, run_id: str, status: str, ended: float | None) -> None:
        if status in ("RUNNING", "SCHEDULED"):
            self.client.update_run(run_id, status)
        else:
            self.client.set_terminated(run_id, status, _millis(ended or time.time()))


def run_name(space: Space, trial: TrialRecord) -> str:
    """Name a trial's run by its main settings, as in `012-lrpabn-conv64-d256-cpt`."""
    parts = [f"{trial.number:03d}", trial.method]
    if "encoder" in space.searched(trial.method):
        parts.append(str(trial.params["encoder"]).rpartition("/")[2])
    for key, short in _SHORT_KEYS.items():
        if (value := trial.params.get(key)) is not None:
            parts.append(f"{short}{value:.2g}" if isinstance(value, float) else f"{short}{value}")
    if blocks := fine_tuned_blocks(trial.params):
        parts.append(f"t{blocks}")
    whitening = trial.params.get("whitening")  # which a user's method may have as its own
    if isinstance(whitening, float) and (whitening or "whitening" in space.searched(trial.method)):
        parts.append(f"w{whitening:.2g}")
    if "seed" in space.searched(trial.method):
        parts.append(f"seed{trial.params['seed']}")
    return "-".join(parts)


def _is_stale(run: Run, sweep: Sweep, number: int) -> bool:
    """Whether the run shows work that a lost driver did after it last stored the study."""
    if number >= len(sweep.trials):
        return True
    trial = sweep.trials[number]
    return run.info.start_time != _millis(trial.started) or (
        run.info.status in _ENDED and trial.state == "unfinished" and not _was_reopened(run, trial)
    )


def _was_reopened(run: Run, trial: TrialRecord) -> bool:
    """Whether the run shows the trial as pruned, and an extension of its sweep has reopened it."""
    shown, tags = run.data.metrics.get("episodes_trained", 0), run.data.tags
    is_further = shown < trial.episodes or (shown == trial.episodes and trial.state != "pruned")
    return tags.get(STATE_TAG) == "pruned" and _REASON_TAG in tags and is_further


def _find_runs(client: MlflowClient, experiment: str, sweep_id: str) -> list[Run]:
    query = f"tags.`{SWEEP_TAG}` = '{sweep_id}'"
    page = client.search_runs([experiment], query)
    runs = list(page)
    while page.token:
        page = client.search_runs([experiment], query, page_token=page.token)
        runs += page
    return runs


def _metrics(trial: TrialRecord, since: int) -> list[Metric]:
    """List a trial's metrics from the evaluation `since` on, with episodes as their steps.

    `val_accuracy` is the best so far, since that is the kept checkpoint's.
    """
    metrics, is_complete = [], trial.state == "complete"
    last = trial.history[-1] if trial.history else None
    for index, evaluation in enumerate(trial.history[since:], since):
        best = best_evaluation(trial.history[: index + 1]).score
        is_final = is_complete and evaluation is last
        values = {
            "val_accuracy": best.accuracy,
            "val_ci95": best.ci95,
            "val_accuracy_current": evaluation.score.accuracy,
            "episodes_trained": evaluation.episodes,
            "budget_spent": 1.0 if is_final else evaluation.episodes / trial.budget,
            "train_loss": evaluation.train_loss,
            "episodes_per_second": evaluation.episodes / evaluation.train_seconds,
            **evaluation.curves,
        }
        at = _millis(evaluation.time)
        metrics += [Metric(key, value, at, evaluation.episodes) for key, value in values.items()]
    if is_complete and last:
        final = trial.val_accuracy or 0
        metrics.append(Metric("val_accuracy_final", final, _millis(last.time), last.episodes))
    return metrics


def _millis(seconds: float) -> int:
    return round(seconds * 1000)


class MlflowMirror(BackgroundWriter[Sweep]):
    """A background thread that keeps MLflow up to date with a running sweep."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__("MLflow")
        require_supported_stores()
        self._workspace = workspace
        self._runs: SweepRuns | None = None

    def write(self, sweep: Sweep, last: bool) -> None:
        if not sweep.trials:
            return
        # Unset while it works: after a failure a write may have landed unacknowledged, so the
        # runs are looked up afresh.
        runs, self._runs = self._runs, None
        if runs is None and self._is_replaced(sweep):
            return
        runs = runs or SweepRuns(self._workspace, sweep, is_driver=True)
        runs.write(sweep)
        self.write_parent(runs.parent, sweep, last)
        self._runs = runs

    def write_parent(self, parent: ParentRun, sweep: Sweep, last: bool) -> None:
        """Add to the parent run. The reporting layer overrides this to attach its tables."""

    def _is_replaced(self, sweep: Sweep) -> bool:
        """Whether another driver has taken over. This one would delete that one's runs as stale."""
        lease = read_lease(SweepLocation.of_sweep(self._workspace, sweep).folder)
        return lease is None or lease.id != sweep.record.leases[-1]


class ComparisonMirror(BackgroundWriter[ComparisonState]):
    """The mirror of a comparison, in which one thread writes for all of its sweeps."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__("MLflow")
        require_supported_stores()
        self._workspace, self._has_views = workspace, False
        self._mirrors: dict[str, MlflowMirror] = {}
        self._written: dict[str, Sweep] = {}

    def write(self, state: ComparisonState, last: bool) -> None:
        if not self._has_views:
            run = comparison_run(self._workspace, state)
            experiment = run.client.get_run(run.run_id).info.experiment_id
            save_comparison_views(run.client, experiment, state.record)
            self._has_views = True
        for name, sweep in state.sweeps.items():
            if self._written.get(name) is not sweep:
                self._mirrors.setdefault(name, MlflowMirror(self._workspace)).write(sweep, last)
                self._written[name] = sweep


def comparison_run(workspace: Workspace, state: ComparisonState) -> ParentRun:
    """Find or create the run that holds a comparison's table."""
    client, record = open_client(workspace), state.record
    artifacts = SweepArtifacts(workspace, state.name, record.storage)
    experiment = experiment_id(client, state.name, artifacts.experiment_location)
    if found := client.search_runs([experiment], f"tags.`{_COMPARISON_TAG}` = '{record.id}'"):
        return ParentRun(client, found[0].info.run_id, artifacts)
    run = client.create_run(experiment, None, {_COMPARISON_TAG: record.id}, state.name)
    client.set_terminated(run.info.run_id)
    return ParentRun(client, run.info.run_id, artifacts)

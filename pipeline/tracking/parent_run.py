"""A sweep's parent run, which holds what is about all of its trials."""

from dataclasses import dataclass

from mlflow import MlflowClient

from ..search.records import Sweep
from ..workspace import Workspace
from .artifacts import SweepArtifacts
from .store import LONGEST_TAG, SWEEP_TAG, has_store, open_client

_REPORTED_TAG = "fewsweep.trials_in_report"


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

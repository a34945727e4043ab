"""A comparison in MLflow: one experiment for all of its sweeps, and a run for its table."""

from ..comparison.records import ComparisonState
from ..search.background_writer import BackgroundWriter
from ..search.records import Sweep
from ..workspace import Workspace
from .artifacts import SweepArtifacts
from .mirror import MlflowMirror
from .parent_run import ParentRun
from .store import experiment_id, open_client, require_supported_stores
from .views import save_comparison_views

_COMPARISON_TAG = "fewsweep.comparison"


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

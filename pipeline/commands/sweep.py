"""The `sweep` command."""

from ...models.errors import FewsweepError
from ..reporting.status import describe_sweep
from ..search.records import Sweep, SweepRequest
from ..search.resources import ClusterOptions
from ..workspace import Workspace
from .arguments import (
    Amount,
    Count,
    Duration,
    GivenSettings,
    Location,
    deadline_after,
    location_text,
    public,
    read_settings,
)
from .result import result_on_error
from .status import SweepResult
from .sweep_runner import run_and_show_sweep


@public
def sweep(
    space: Location | None = None,
    *,
    name: str,
    pack: Location | None = None,
    trials: Count | None = None,
    settings: GivenSettings | None = None,
    start_from: str | None = None,
    address: str | None = None,
    storage: Location | None = None,
    gpus_per_trial: Amount | None = None,
    cpus_per_trial: Amount | None = None,
    time_budget: Duration | None = None,
    keep: Count | None = None,
    workspace: Location | None = None,
) -> SweepResult:
    """Search a space. The same call resumes a sweep, and more `trials` extend it.

    The sweep runs in a process of its own, so this one's environment, signal handlers, children
    and Ray are left alone. An interrupt stops it, and is then raised.

    Args:
        space: A YAML file, or a preset such as "joint". Leave it out to resume the sweep as it is.
        name: Names the sweep and its MLflow experiment.
        pack: What `pack` wrote: a folder, or an S3 URI. By default, the sweep's own.
        trials: Trials in all, counting those already run. By default 20, or all of a grid.
        settings: Keys to fix, whatever the space says. A list of values, or a dict with "low" and
            "high", searches its key.
        start_from: Another sweep, whose best trial of each method is tried after the defaults.
        address: A Ray cluster. The default is $RAY_ADDRESS, or else a private one on this machine.
        storage: A shared path or an S3 URI, for checkpoints and copies of the study and the pack.
        gpus_per_trial: From 0 to 1. By default 0.25 to 1, if there are GPUs.
        cpus_per_trial: By default, an equal share.
        time_budget: Stop after this long: text such as "90m", a timedelta, or seconds.
        keep: How many of the best checkpoints to keep, beside each method's best. By default 5.
        workspace: The default is $FEWSWEEP_WORKSPACE or ./fewsweep-workspace.
    """
    work_dir = Workspace.at(workspace)
    request = SweepRequest(
        name=name,
        space=location_text(space),
        settings=read_settings(settings),
        pack=location_text(pack),
        trials=trials,
        storage=location_text(storage),
        keep=keep,
        start_from=start_from,
        cluster=ClusterOptions.of(address, cpus_per_trial, gpus_per_trial),
        deadline=deadline_after(time_budget),
    )
    ended = run_and_show_sweep(work_dir, request)
    result = SweepResult.of(ended, describe_sweep(work_dir, ended))
    with result_on_error(lambda _: result):
        require_success(ended)
    return result


def require_success(sweep: Sweep) -> None:
    """Raise the last trial's error if every trial of the sweep has failed."""
    if sweep.all_failed:
        last = sweep.trials[-1]
        early = ", so the sweep stopped early" if sweep.remaining else ""
        error = FewsweepError(f"Every trial failed{early}. Trial {last.number}: {last.reason}")
        error.add_note(last.traceback or "")
        raise error

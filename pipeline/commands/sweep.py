"""`sweep`, and running a driver with its display for the other commands."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Unpack

from ...models.errors import FewsweepError
from ..data.progress import ProgressCallback
from ..environment import is_dedicated_process
from ..reporting.console import progress_console, say
from ..reporting.live import SweepDisplay
from ..reporting.status import describe_sweep
from ..search.driver_process import Outcome, Shown, Work, run_in_driver_process
from ..search.records import Observer, Sweep, SweepRequest
from ..search.resources import ClusterOptions, is_in_process
from ..search.signals import Interrupted
from ..workspace import Workspace
from . import options as opt
from .arguments import deadline_after, location_text, public, read_settings
from .options import Option
from .result import result_on_error
from .status import SweepResult

_RESUME = "Run the same command again to resume."


def cluster_options(options: opt.Cluster, device: str | None = None) -> ClusterOptions:
    """Say where trials run. With `--device cpu` they get no GPU, unless they are given a share."""
    gpus = options["gpus_per_trial"]
    if gpus is None and device and device.strip().lower() == "cpu":
        gpus = 0
    return ClusterOptions.of(options["address"], options["cpus_per_trial"], gpus)


def run_driver(
    work: Work[Shown, Outcome], show: Callable[[Shown], None], progress: ProgressCallback
) -> Outcome:
    """Run a driver: in a child, if it would otherwise start Ray in a user's own process."""
    try:
        if is_dedicated_process() or is_in_process():
            return work(show, progress)
        return run_in_driver_process(work, show, progress)
    except Interrupted as stop:
        raise Interrupted(stop.signal_number, f"Stopped. {_RESUME}") from None
    except KeyboardInterrupt:
        raise KeyboardInterrupt("The sweep has stopped. The same call resumes it.") from None


def run_and_show_sweep(workspace: Workspace, request: SweepRequest) -> Sweep:
    """Run a sweep with its live display, and say so if its time ran out."""
    console = progress_console()
    with SweepDisplay(console, request.deadline) as display:
        sweep = run_driver(partial(_drive, workspace, request), display, display.progress)
    if sweep.remaining and not sweep.all_failed:
        say(console, f"The time budget is spent. {_RESUME}")
    return sweep


def _drive(
    workspace: Workspace, request: SweepRequest, show: Observer, progress: ProgressCallback
) -> Sweep:
    # Imported here, because only the driver's process needs PyTorch, Optuna and MLflow.
    from ..search.resolve import resolve_request

    spec, pack = resolve_request(workspace, request)
    # And these only now, so that bad input is refused sooner.
    from ..reporting.report.in_mlflow import ReportingMirror
    from ..search.launch import run_sweep

    with ReportingMirror(workspace) as mirror:

        def observe(sweep: Sweep) -> None:
            mirror(sweep)
            show(sweep)

        return run_sweep(
            workspace, spec, pack, request.cluster, observe, request.deadline, progress
        )


@public
def sweep(
    space: Annotated[
        opt.Location | None,
        Option("A YAML file, or a preset such as joint. Leave it out to resume."),
    ] = None,
    *,
    name: Annotated[str, Option("Names the sweep and its MLflow experiment.")],
    pack: Annotated[
        opt.Location | None, Option("What `pack` wrote. Leave it out to resume.", "PACK")
    ] = None,
    workspace: opt.Workspace = None,
    **options: Unpack[opt.Sweeping],
) -> SweepResult:
    """Search a space. The same command resumes a sweep, and more trials extend it.

    In Python, the sweep runs in a process of its own, so yours keeps its environment, signal
    handlers, children and Ray. An interrupt stops the sweep, and is then raised.
    """
    work_dir = Workspace.at(workspace)
    request = replace(
        sweep_request(name, options), space=location_text(space), pack=location_text(pack)
    )
    ended = run_and_show_sweep(work_dir, request)
    result = SweepResult.of(ended, describe_sweep(work_dir, ended))
    with result_on_error(lambda _: result):
        require_success(ended)
    return result


def sweep_request(name: str, options: opt.Sweeping, device: str | None = None) -> SweepRequest:
    """Gather a sweep's options. Its space and its pack are left to the caller."""
    return SweepRequest(
        name=name,
        space=None,
        settings=read_settings(options["settings"]),
        pack=None,
        trials=options["trials"],
        storage=location_text(options["storage"]),
        keep=options["keep"],
        start_from=options["start_from"],
        cluster=cluster_options(options, device),
        deadline=deadline_after(options["time_budget"]),
    )


def require_success(sweep: Sweep) -> None:
    """Raise the last trial's error if every trial of the sweep has failed."""
    if sweep.all_failed:
        last = sweep.trials[-1]
        early = ", so the sweep stopped early" if sweep.remaining else ""
        error = FewsweepError(f"Every trial failed{early}. Trial {last.number}: {last.reason}")
        error.add_note(last.traceback or "")
        raise error

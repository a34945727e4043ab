"""Running a sweep with its display and its MLflow mirror, for `sweep`, `run` and `promote`."""

from collections.abc import Callable
from functools import partial

from ..data.progress import ProgressCallback
from ..environment import is_dedicated_process
from ..reporting.console import progress_console, say
from ..reporting.live import SweepDisplay
from ..search.driver_process import Outcome, Shown, Work, run_in_driver_process
from ..search.records import Observer, Sweep, SweepRequest
from ..search.resources import ClusterOptions, is_in_process
from ..search.signals import Interrupted
from ..workspace import Workspace
from . import options as opt

_RESUME = "Run the same command again to resume."


def cluster_options(options: opt.Cluster, device: str | None = None) -> ClusterOptions:
    """Say where trials run. With `--device cpu` they get no GPU, unless they are given a share."""
    gpus = options["gpus_per_trial"]
    if gpus is None and device == "cpu":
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
    with SweepDisplay(console) as display:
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

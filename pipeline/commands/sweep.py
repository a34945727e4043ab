"""The `sweep` command."""

from dataclasses import replace
from typing import Annotated, Unpack

from ...models.errors import FewsweepError
from ..reporting.status import describe_sweep
from ..search.records import Sweep, SweepRequest
from ..workspace import Workspace
from . import options as opt
from .arguments import deadline_after, location_text, public, read_settings
from .options import Option
from .result import result_on_error
from .status import SweepResult
from .sweep_runner import cluster_options, run_and_show_sweep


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

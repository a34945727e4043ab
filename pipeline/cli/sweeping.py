"""`sweep`, and what `run` shares of it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ...models.errors import FewsweepError, InputError
from ..search.stopping import Interrupted
from ..workspace import DEFAULT_WORKSPACE, Workspace
from . import options as opt
from .output import errors, say, show

if TYPE_CHECKING:
    from rich.console import RenderableType

    from ...search_spaces.space import Space
    from ..data.pack import Pack
    from ..search.cluster import ClusterOptions
    from ..search.ownership import Aim
    from ..search.records import Sweep

log = logging.getLogger(__name__)

_AS_BEFORE = "the sweep's own, when it is resumed"
_RESUME = "Run the same command again to resume."


def sweep(
    name: Annotated[str, Option(help="Names the sweep and its MLflow experiment.")],
    space: Annotated[
        str | None,
        Argument(help="A YAML file, or a preset such as joint.", show_default=_AS_BEFORE),
    ] = None,
    pack: Annotated[
        str | None, Option("--pack", metavar="PACK", help=opt.PACK_HELP, show_default=_AS_BEFORE)
    ] = None,
    trials: opt.Trials = None,
    settings: opt.Set = None,
    address: opt.Address = None,
    storage: opt.Storage = None,
    gpus_per_trial: opt.GpusPerTrial = None,
    cpus_per_trial: opt.CpusPerTrial = None,
    time_budget: opt.TimeBudget = None,
    keep: opt.Keep = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Search a space. The same command resumes a sweep, and more --trials extend it."""
    deadline, home = opt.deadline(time_budget), Workspace(workspace)
    with resumable():
        from ..reporting.documents import sweep_document
        from ..search.cluster import ClusterOptions
        from ..search.ownership import Aim
        from ..search.stored import find_sweep

        cluster = ClusterOptions(address, cpus_per_trial, gpus_per_trial)
        before = find_sweep(home, name, storage)
        if space is not None:
            from ...search_spaces.reader import read_space

            searched = read_space(space, opt.parse_settings(settings))
            trials = trials or usual_trials(searched)
        elif before is None or settings:
            raise InputError(
                f"Give a SPACE, such as joint. It can be left out only to resume {name!r} as it "
                f"was, without --set, from {storage or home.root}."
            )
        else:
            searched, trials = before.record.space, trials or before.record.target
        location, data = _pack(home, pack, before)
        aim = Aim(name, searched, location, data.manifest.digest, trials, storage, keep)
        result = watch_sweep(home, aim, data, cluster, deadline)
    show(as_json, sweep_document(result), *summary(home, result))
    require_success(result)


def _pack(workspace: Workspace, given: str | None, before: "Sweep | None") -> tuple[str, "Pack"]:
    from ..data.storage import LocalFolder, open_folder
    from ..data.transfer import open_pack
    from ..search.retrieval import sweep_pack

    if given is None:
        if before is None:
            raise InputError("Give --pack: a folder that `fewsweep pack` wrote, or an S3 URI.")
        return sweep_pack(workspace, before)
    folder = open_folder(given)
    is_gone = isinstance(folder, LocalFolder) and not folder.path.exists()
    if is_gone and before and before.trials and before.record.storage:
        location, pack = sweep_pack(workspace, before)
        log.warning("%s is not here, so the sweep's pack is taken from %s.", given, location)
        return location, pack
    return str(folder), open_pack(given, workspace.cache)


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except Interrupted as stop:
        raise Interrupted(stop.signal_number, f"Stopped. {_RESUME}") from None


def usual_trials(space: "Space") -> int:
    return space.grid_size() if space.sampler == "grid" else opt.USUAL_TRIALS


def watch_sweep(
    workspace: Workspace,
    aim: "Aim",
    pack: "Pack",
    cluster: "ClusterOptions",
    deadline: float | None,
) -> "Sweep":
    """Run a sweep, shown on the terminal and mirrored to MLflow."""
    from ..reporting.live import SweepDisplay
    from ..reporting.report.in_mlflow import ReportingMirror
    from ..search.sweep import run_sweep

    console = errors()
    with ReportingMirror(workspace) as mirror, SweepDisplay(console) as display:

        def observe(sweep: "Sweep") -> None:
            mirror(sweep)
            display(sweep)

        result = run_sweep(workspace, aim, pack, cluster, observe, deadline, display.progress)
    if result.remaining and not result.all_failed:
        say(console, f"The time budget is spent. {_RESUME}")
    return result


def summary(workspace: Workspace, result: "Sweep") -> list["RenderableType"]:
    from ..reporting.status import describe_sweep

    status = opt.command_line(workspace, result.record.storage, "status", result.name)
    return describe_sweep(result, status)


def require_success(result: "Sweep") -> None:
    if result.all_failed:
        last = result.trials[-1]
        say(errors(), last.traceback or "")
        early = ", so the sweep stopped early" if result.remaining else ""
        raise FewsweepError(f"Every trial failed{early}. Trial {last.number}: {last.reason}")

"""`status` and `ui`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ...models.errors import FewsweepError, InputError
from ..workspace import DEFAULT_WORKSPACE, Workspace, trial_path
from . import options as opt
from .output import errors, say, show
from .sweeping import summary

if TYPE_CHECKING:
    from rich.console import RenderableType

    from ..search.records import Sweep


def status(
    name: Annotated[str | None, Argument(help="A sweep. Without one, all are listed.")] = None,
    trial: Annotated[
        int | None, Option(min=0, help="Show one trial: its settings, scores and traceback.")
    ] = None,
    storage: opt.Storage = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Show a sweep's trials, while it runs or afterwards."""
    from ..reporting.documents import sweep_document
    from ..reporting.tables import pretrained_note, sweeps_table
    from ..search.stored import last_known, sweep_names

    home = Workspace(workspace)
    if name is not None:
        found = last_known(home, name, storage)
        parts = _sweep_status(home, found) if trial is None else _trial_status(home, found, trial)
        show(as_json, sweep_document(found), *parts)
        return
    if trial is not None:
        raise InputError("--trial needs the sweep's name, as in `fewsweep status NAME --trial 3`.")
    sweeps = [last_known(home, each, storage) for each in sweep_names(home, storage)]
    listed = sweeps_table(sweeps) if sweeps else f"There are no sweeps in {storage or home.root}."
    note = pretrained_note(each.best.pretrained for each in sweeps if each.best)
    show(as_json, {"sweeps": [sweep_document(each) for each in sweeps]}, listed, *note)


def _sweep_status(workspace: Workspace, sweep: "Sweep") -> list["RenderableType"]:
    parts = summary(workspace, sweep)
    if sweep.driver:
        parts.append(f"It is running, in {sweep.driver}.")
    elif sweep.is_unsure:
        parts.append("Without its storage, there is no telling whether it is running.")
    elif sweep.remaining:
        resume = opt.command_line(workspace, sweep.record.storage, "sweep", "--name", sweep.name)
        parts.append(f"It is not running. To resume, add any cluster options to: {resume}")
    return parts


def _trial_status(workspace: Workspace, sweep: "Sweep", number: int) -> list["RenderableType"]:
    from ..reporting.status import describe_trial
    from ..search.stored import Home

    if number >= len(sweep.trials):
        raise InputError(
            f"The sweep {sweep.name!r} has no trial {number}: it has {len(sweep.trials)}, "
            "numbered from 0."
        )
    folder = Home.of_sweep(workspace, sweep).folder / trial_path(number)
    return describe_trial(sweep, sweep.trials[number], str(folder))


def ui(
    port: Annotated[int, Option(min=1, max=65535)] = 5000,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
) -> None:
    """Compare the trials in MLflow's UI, served on this machine only."""
    from ..tracking.ui import serve_ui, view_links

    say(errors(), "Starting MLflow's UI")
    home = Workspace(workspace)
    with serve_ui(home, port) as (address, server):
        links = (f"  {name}: {link}" for name, link in view_links(home, address).items())
        where = f"MLflow is at {address}" + (" (Ctrl-C stops it)" if server else "")
        print(where, *links, sep="\n", flush=True)
        if server and server.wait():
            raise FewsweepError("MLflow's UI stopped. Its output is in the workspace's ui.log.")

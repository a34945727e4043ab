"""`sweep`, `status`, `ui` and `promote`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ...models.errors import FewsweepError
from ..workspace import DEFAULT_WORKSPACE, Workspace
from . import options as opt
from .output import errors, say, show

if TYPE_CHECKING:
    from rich.console import RenderableType

    from ...search_spaces.space import Space
    from ..data.pack import Pack
    from ..search.cluster import ClusterOptions
    from ..search.records import Sweep
    from ..tracking.promotion import Promotion


def sweep(
    space: Annotated[str, Argument(help="A YAML file, or a preset such as joint, lrpabn, ndpnet.")],
    pack: opt.PackPath,
    name: Annotated[str, Option(help="Names the sweep and its MLflow experiment.")],
    trials: opt.Trials = None,
    settings: opt.Set = None,
    address: opt.Address = None,
    gpus_per_trial: opt.GpusPerTrial = None,
    cpus_per_trial: opt.CpusPerTrial = None,
    time_budget: opt.TimeBudget = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Search a space. The same command resumes a sweep, and more --trials extend it."""
    from ...search_spaces.reader import read_space
    from ..data.pack import Pack
    from ..reporting.documents import sweep_document
    from ..search.cluster import ClusterOptions

    searched = read_space(space, opt.parse_settings(settings))
    result = watch_sweep(
        Workspace(workspace),
        name,
        searched,
        Pack.open(pack),
        trials or usual_trials(searched),
        ClusterOptions(address, cpus_per_trial, gpus_per_trial),
        opt.parse_duration(time_budget),
    )
    show(as_json, sweep_document(result), *describe_sweep(result))
    require_success(result)


def status(
    name: Annotated[str | None, Argument(help="A sweep. Without one, all are listed.")] = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Show a sweep's trials, while it runs or afterwards."""
    from ..reporting.documents import sweep_document
    from ..reporting.tables import sweeps_table
    from ..search.study import read_sweep

    home = Workspace(workspace)
    if name is not None:
        found = read_sweep(home, name)
        show(as_json, sweep_document(found), *describe_sweep(found))
        return
    sweeps = [read_sweep(home, each) for each in home.sweep_names()]
    listed = sweeps_table(sweeps) if sweeps else f"There are no sweeps in {home.root}."
    show(as_json, {"sweeps": [sweep_document(each) for each in sweeps]}, listed)


def ui(
    port: Annotated[int, Option(min=1, max=65535)] = 5000,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
) -> None:
    """Compare the trials in MLflow's UI, served on this machine only."""
    from ..tracking.ui import serve_ui

    say(errors(), "Starting MLflow's UI")
    with serve_ui(Workspace(workspace), port) as (address, server):
        print(f"MLflow is at {address}" + (" (Ctrl-C stops it)" if server else ""), flush=True)
        if server and server.wait():
            raise FewsweepError("MLflow's UI stopped. Its output is in the workspace's ui.log.")


def promote(
    name: Annotated[str, Argument(help="The sweep.")],
    model: opt.ModelName = None,
    pack: Annotated[Path | None, Option(help="The sweep's pack, if it has moved.")] = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Register a sweep's best checkpoint as the champion, and test it."""
    from ..reporting.documents import promotion_document
    from ..tracking import promotion

    result = promotion.promote(Workspace(workspace), name, model, pack)
    show(as_json, promotion_document(result), *describe_promotion(result))


def usual_trials(space: "Space") -> int:
    return space.grid_size() if space.sampler == "grid" else opt.USUAL_TRIALS


def watch_sweep(
    workspace: Workspace,
    name: str,
    space: "Space",
    pack: "Pack",
    trials: int,
    cluster: "ClusterOptions",
    time_budget: float | None,
) -> "Sweep":
    """Run a sweep, shown on the terminal and mirrored to MLflow."""
    from ..reporting.live import SweepDisplay
    from ..search.sweep import run_sweep
    from ..tracking.mirror import Mirror

    console = errors()
    with Mirror(workspace) as mirror, SweepDisplay(console) as display:

        def observe(sweep: "Sweep") -> None:
            mirror(sweep)
            display(sweep)

        result = run_sweep(workspace, name, space, pack, trials, cluster, observe, time_budget)
    if result.remaining:
        say(console, "The time budget is spent. Run the same command again to resume.")
    return result


def require_success(result: "Sweep") -> None:
    if result.trials and result.count("failed") == len(result.trials):
        raise FewsweepError(f"Every trial failed. The first: {result.trials[0].reason}")


def describe_sweep(result: "Sweep") -> list["RenderableType"]:
    from ..reporting.tables import best_line, tally, trials_table

    failed = [trial for trial in result.trials if trial.state == "failed"]
    return [
        f"Sweep {result.name} on pack {result.record.pack_digest[:12]}: {tally(result)}",
        trials_table(result, result.trials),
        *(f"Trial {trial.number} failed: {trial.reason}" for trial in failed),
        best_line(result),
    ]


def describe_promotion(result: "Promotion") -> list["RenderableType"]:
    from ..tracking.registry import champion_uri

    verb = "is now" if result.promoted else "was already"
    return [
        f"Trial {result.trial.number} ({result.trial.method}) {verb} "
        f"{champion_uri(result.model)}, version {result.version}",
        f"Test accuracy {result.test}, on pack {result.pack_digest[:12]}",
    ]

"""`compare`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Unpack

from ...models.errors import FewsweepError, InputError
from ..comparison.records import ComparisonState, Progress
from ..comparison.results import entries
from ..data.progress import ProgressCallback
from ..reporting.comparison_table import describe_comparison
from ..reporting.console import progress_console
from ..reporting.live import ComparisonDisplay
from ..search.resources import ClusterOptions
from ..workspace import Workspace, check_name, local_path
from . import options as opt
from .arguments import location_text, public
from .options import Option
from .result import result_on_error
from .status import ComparisonResult
from .sweep import cluster_options, run_driver


@public
def compare(
    file: Annotated[
        opt.Location, Option("YAML that lists packs and methods, or an earlier repeat.yaml.")
    ],
    *,
    name: Annotated[str, Option("Names the comparison and its MLflow experiment.")],
    out: opt.Out,
    workspace: opt.Workspace = None,
    **options: Unpack[opt.Cluster],
) -> ComparisonResult:
    """Search several methods equally, and write a paper's main table.

    The same command resumes it, and whatever is added to the file costs only what is new.
    """
    work_dir, path, folder = Workspace.at(workspace), local_path(Path(file)), local_path(Path(out))
    if not path.is_file():
        raise InputError(f"The comparison's file {path} does not exist, or is a folder.")
    cluster, storage = cluster_options(options), location_text(options["storage"])
    work = partial(_drive, work_dir, path, check_name(name), folder, storage, cluster)
    with ComparisonDisplay(progress_console()) as display:
        state, files = run_driver(work, display, display.progress)
    text = [*describe_comparison(work_dir, state), f"The page, with its files, is {files[-1]}"]
    result = ComparisonResult.of(state, text, files)
    if lacking := sum(not entry.tuned.is_whole for entry in entries(state.record)):
        with result_on_error(lambda _: result):
            raise FewsweepError(f"The table lacks {lacking} of its cells, since their runs failed.")
    return result


def _drive(
    workspace: Workspace,
    file: Path,
    name: str,
    folder: Path,
    storage: str | None,
    cluster: ClusterOptions,
    show: Callable[[Progress], None],
    progress: ProgressCallback,
) -> tuple[ComparisonState, list[Path]]:
    # Imported here, because only the driver's process needs PyTorch, Optuna and MLflow.
    from ..comparison.plan import read_plan

    plan = read_plan(file, workspace.cache)
    # And these only now, so that bad input is refused sooner.
    from ..comparison.launch import run_comparison
    from ..reporting.comparison_page import comparison_destination, write_comparison
    from ..tracking.runs import ComparisonMirror
    from ..training.process import tune_process

    out = comparison_destination(folder)
    tune_process()  # as a worker's is, since the estimate is timed here
    with ComparisonMirror(workspace) as mirror:

        def observe(state: ComparisonState, shown: Progress) -> None:
            mirror(state)
            show(shown)

        state = run_comparison(workspace, name, plan, storage, cluster, observe, progress)
    return state, write_comparison(workspace, state, out)

"""Starting, resuming and extending a sweep, which are one operation: bring it to N trials."""

import logging
import shutil

from ...models.errors import InputError
from ...models.network import checked_network
from ...search_spaces.space import Space, extremes
from ..data.pack import Pack, SplitImages
from ..training.trainer import check_episodes
from ..workspace import Workspace
from .cluster import ClusterOptions, connect, share_out
from .records import Observer, Sweep, TrialRecord
from .sampling import default_point, trial_config
from .stopping import Interrupted, StopRequest
from .study import Study, drive_study

log = logging.getLogger(__name__)


def run_sweep(
    workspace: Workspace,
    name: str,
    space: Space,
    pack: Pack,
    trials: int,
    cluster: ClusterOptions,
    observe: Observer,
    time_budget: float | None = None,
) -> Sweep:
    """`observe` is shown the sweep at its start, after each change and at its end."""
    folder = workspace.sweep(name)
    check_space(space, pack)
    if space.sampler == "grid" and trials > space.grid_size():
        trials = space.grid_size()
        log.warning("The grid has %d points, so the sweep has that many trials.", trials)
    with (
        StopRequest(time_budget) as stop,
        drive_study(folder, space, pack.folder, pack.manifest.digest, trials) as study,
    ):
        try:
            observe(study.snapshot())
            if study.snapshot().remaining:
                _launch(workspace, study, pack, cluster, observe, stop)
        finally:
            observe(study.snapshot())
    if stop.signal_number is not None:
        raise Interrupted(stop.signal_number, "Stopped. Run the same command again to resume.")
    return study.snapshot()


def check_space(space: Space, pack: Pack) -> None:
    """Try every choice and every end of a range, so that bad input costs no trial."""
    for split in ("train", "val"):
        SplitImages(pack, split)
    for index, method in enumerate(space.methods):
        try:
            _check_method(space, method, pack, warn=index == 0)
        except InputError as error:
            if len(space.methods) == 1:
                raise
            raise InputError(f"For the method {method}: {error}") from None


def _check_method(space: Space, method: str, pack: Pack, warn: bool) -> None:
    base = default_point(space, method)
    check_episodes(pack, trial_config(space, method, base).recipe, warn=warn)
    searched = space.searched(method).items()
    for change in [{}, *({key: v} for key, domain in searched for v in extremes(domain))]:
        config = trial_config(space, method, base | change)
        check_episodes(pack, config.recipe, warn=False)
        checked_network(config.method, pack.manifest.size, config.recipe.way)


def _launch(
    workspace: Workspace,
    study: Study,
    pack: Pack,
    cluster: ClusterOptions,
    observe: Observer,
    stop: StopRequest,
) -> None:
    folder = workspace.sweep(study.name)
    scratch = folder.path / "tune"
    shutil.rmtree(scratch, ignore_errors=True)
    with connect(cluster.address) as nodes:
        stop.listen()  # Ray has just put in a handler of its own
        # These import Ray, which `connect` had to configure first.
        from .driver import Driver
        from .tuning import run_tuner
        from .worker import Job

        share = share_out(nodes, cluster, study.record.target)

        def job(trial: TrialRecord) -> Job:
            return Job(
                number=trial.number,
                params=trial.params,
                code=study.record.space.code.get(trial.method),
                pack=pack.folder,
                folder=folder.trial(trial.number),
                cache=workspace.cache,
                threads=share.threads,
            )

        run_tuner(Driver(study, observe), job, share, scratch, stop)
    shutil.rmtree(scratch, ignore_errors=True)

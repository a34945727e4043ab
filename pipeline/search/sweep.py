"""Starting, resuming and extending a sweep, which are one operation: bring it to N trials."""

import logging
from dataclasses import replace
from pathlib import Path

from ...models.errors import FewsweepError
from ...models.network import Network
from ..data.pack import Pack
from ..data.plan import Progress, no_progress
from ..data.storage import LocalFolder, open_folder, reaching
from ..data.transfer import store_pack
from ..training.config import TrialConfig
from ..training.features import network_inputs
from ..training.runtime import best_device, release_memory
from ..training.trainer import pack_preprocessing
from ..workspace import Workspace
from .checks import check_space
from .cluster import ClusterOptions, connect
from .keeper import Keeper
from .messages import Job
from .node import Needs, versions
from .ownership import Aim, drive_study
from .records import Observer, Sweep, TrialRecord
from .stopping import StopRequest
from .study import Study

log = logging.getLogger(__name__)


def run_sweep(
    workspace: Workspace,
    aim: Aim,
    pack: Pack,
    cluster: ClusterOptions,
    observe: Observer,
    deadline: float | None = None,
    progress: Progress = no_progress,
) -> Sweep:
    """`observe` is shown the sweep at its start, after each change and at its end.

    Trials remain if `deadline`, by time.monotonic, came first, or if all of them fail alike.
    """
    frozen = check_space(aim.space, pack)
    if aim.space.sampler == "grid" and aim.trials > aim.space.grid_size():
        aim = replace(aim, trials=aim.space.grid_size())
        log.warning("The grid has %d points, so the sweep has that many trials.", aim.trials)
    with drive_study(workspace, aim) as (study, keeper):

        def show(sweep: Sweep) -> None:
            keeper(sweep)
            if not keeper.is_replaced:
                observe(sweep)

        try:
            show(study.snapshot(driver=keeper.lease.holder))
            source = _share_pack(pack, aim, keeper)
            needs = Needs(
                versions(),
                str(keeper.home.folder),
                keeper.lease.id,
                str(pack.folder) if cluster.is_private else source,
                aim.pack_digest,
            )
            if study.snapshot().remaining:
                # A cluster's nodes encode for themselves, on their own GPUs.
                for config in frozen if cluster.is_private else []:
                    _store_features(config, pack, workspace.cache, progress)
                with StopRequest(deadline) as stop:
                    _launch(workspace, study, keeper, needs, cluster, show, stop)
        finally:
            show(study.snapshot())
    if keeper.is_replaced:
        raise FewsweepError(
            f"This driver stopped: another has taken over {keeper.home.folder}, or it was deleted."
        )
    if keeper.is_behind and keeper.home.storage and not study.snapshot().remaining:
        raise FewsweepError(
            f"The trials have ended, but {keeper.home.folder} lacks the last of them."
        )
    return study.snapshot()


def _store_features(config: TrialConfig, pack: Pack, cache: Path, progress: Progress) -> None:
    network = Network(config.method, pack.manifest.size).to(best_device())
    preprocessing = pack_preprocessing(pack, config.recipe.eval_view)
    for split in ("train", "val"):
        network_inputs(network, preprocessing, pack, split, cache, progress)
    assert network.frozen
    network.frozen.backbone.cpu()
    release_memory()


def _share_pack(pack: Pack, aim: Aim, keeper: Keeper) -> str:
    """Where other machines find it. A local pack is copied to storage, to outlive this one."""
    if keeper.home.storage is None or not isinstance(open_folder(aim.pack), LocalFolder):
        return aim.pack
    copy = keeper.home.pack(aim.pack_digest)
    with reaching(copy):
        store_pack(pack, copy)
    return str(copy)


def _launch(
    workspace: Workspace,
    study: Study,
    keeper: Keeper,
    needs: Needs,
    cluster: ClusterOptions,
    observe: Observer,
    stop: StopRequest,
) -> None:
    def should_stop() -> bool:
        return stop() or keeper.is_replaced

    if should_stop():
        return
    with connect(cluster) as scratch:
        # These import Ray, which `connect` had to configure first.
        from .survey import Survey

        survey = Survey(cluster, needs, study.record.target, should_stop)
        if should_stop():
            return
        from .driver import Driver
        from .tuning import run_tuner

        def job(trial: TrialRecord) -> Job:
            return Job(
                number=trial.number,
                params=trial.params,
                code=study.record.space.code.get(trial.method),
                share=survey.share,
                needs=needs,
                cache=workspace.cache if cluster.is_private else None,
            )

        try:
            run_tuner(
                Driver(study, observe, keeper.lease.holder), job, survey, scratch, should_stop
            )
        finally:
            observe(study.snapshot())  # so that storage and MLflow catch up while Ray stops

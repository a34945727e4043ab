"""Starting, resuming and extending a sweep, which are one operation: bring it to N trials."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...models.devices import best_device, cpu_only
from ...models.errors import FewsweepError
from ...models.network import Network
from ...models.pretrained.shared_backbone import release_backbones
from ...search_spaces.points import runtime_settings
from ..data.pack import Pack
from ..data.progress import ProgressCallback, no_progress
from ..data.storage import LocalFolder, explain_storage_errors, open_folder
from ..data.transfer import store_pack
from ..training.cache_space import size_text
from ..training.config import TrialConfig
from ..training.encoder_store import EncoderStore
from ..training.features import pack_preprocessing
from ..training.process import release_memory
from ..training.tuning.plan import store_bytes, stored_depths
from ..workspace import Workspace
from .ray_tune.cluster import connect
from .ray_tune.messages import TrialJob
from .ray_tune.node_requirements import NodeRequirements, installed_versions
from .ray_tune.options import ClusterOptions
from .signals import StopRequest
from .space_checks import check_space
from .storage.locking import lock_study
from .storage.lookup import find_sweep
from .storage.retrieval import sweep_encoders
from .storage.sync import StorageSync
from .study.defaults import with_defaults
from .study.optuna_study import Study
from .study.records import Observer, Sweep, TrialRecord
from .study.spec import SweepSpec, space_to_resume

log = logging.getLogger(__name__)


def run_sweep(
    workspace: Workspace,
    spec: SweepSpec,
    pack: Pack,
    cluster: ClusterOptions,
    observe: Observer,
    deadline: float | None = None,
    progress: ProgressCallback = no_progress,
) -> Sweep:
    """`observe` is shown the sweep at its start, after each change and at its end.

    Trials remain if `deadline`, by time.monotonic, came first, or if all of them fail alike.
    """
    before = find_sweep(workspace, spec.name, spec.storage)
    space = (
        with_defaults(*space_to_resume(before, spec)) if before and before.trials else spec.space
    )
    if before and before.trials:
        space = space.model_copy(update={"encoders": sweep_encoders(workspace, before)})
    encoders, frozen = check_space(space, pack)
    spec = replace(spec, space=spec.space.model_copy(update={"encoders": encoders}))
    if spec.space.sampler == "grid" and spec.trials > spec.space.grid_size():
        spec = replace(spec, trials=spec.space.grid_size())
        log.warning("The grid has %d points, so the sweep has that many trials.", spec.trials)
    with lock_study(workspace, spec) as (study, sync):

        def show(sweep: Sweep) -> None:
            sync(sweep)
            if not sync.is_replaced:
                observe(sweep)

        try:
            show(study.snapshot(driver=sync.lease.holder))
            source = _share_pack(pack, spec, sync, progress)
            requirements = NodeRequirements(
                installed_versions(),
                str(sync.location.folder),
                sync.lease.id,
                str(pack.folder) if cluster.is_private else source,
                spec.pack_digest,
            )
            if study.snapshot().remaining:
                # A cluster's nodes encode for themselves, on their own GPUs.
                for config in frozen if cluster.is_private else []:
                    with cpu_only(cluster.gpus_per_trial == 0):
                        _store_features(config, space.tuned_depths, pack, workspace.cache, progress)
                    release_backbones()  # the trials need the GPU's memory
                    release_memory()
                with StopRequest(deadline) as stop:
                    _launch(workspace, study, sync, requirements, cluster, show, stop)
        finally:
            show(study.snapshot())
    if sync.is_replaced:
        raise FewsweepError(
            f"This driver stopped: another has taken over {sync.location.folder}, or it was "
            "deleted."
        )
    if sync.is_behind and sync.location.storage and not study.snapshot().remaining:
        raise FewsweepError(
            f"The trials have ended, but {sync.location.folder} lacks the last of them."
        )
    return study.snapshot()


def _store_features(
    config: TrialConfig, depths: Sequence[int], pack: Pack, cache: Path, progress: ProgressCallback
) -> None:
    """The same pass stores what enters the blocks that will be tuned."""
    network = Network(config.method, pack.manifest.size, config.pinned).to(best_device())
    assert network.frozen_encoder
    preprocessing = pack_preprocessing(pack, config.recipe.eval_view)
    store = EncoderStore(network.frozen_encoder, preprocessing, pack, cache, network.device)
    stored = [] if config.recipe.augment == "affine" else stored_depths(store, depths)
    if store.missing_bytes("train", stored, mirrored=True):
        size = size_text(store_bytes(store, stored))
        log.warning("Tuning %s keeps %s in %s.", store.encoder.name, size, cache)
    for split in ("train", "val"):
        for stage in store.fill(split, [0, *stored]):
            progress(*stage)


def _share_pack(pack: Pack, spec: SweepSpec, sync: StorageSync, progress: ProgressCallback) -> str:
    """The pack's location for other machines. A local pack is first copied to storage."""
    if sync.location.storage is None or not isinstance(open_folder(spec.pack), LocalFolder):
        return spec.pack
    copy = sync.location.pack(spec.pack_digest)
    with explain_storage_errors(copy):
        store_pack(pack, copy, progress)
    return str(copy)


def _launch(
    workspace: Workspace,
    study: Study,
    sync: StorageSync,
    requirements: NodeRequirements,
    cluster: ClusterOptions,
    observe: Observer,
    stop: StopRequest,
) -> None:
    def should_stop() -> bool:
        return stop() or sync.is_replaced

    if should_stop():
        return
    with connect(cluster) as scratch:
        # These import Ray, which `connect` had to configure first.
        from .ray_tune.cluster_probe import ClusterProbe

        probe = ClusterProbe(cluster, requirements, study.record.target, should_stop)
        if should_stop():
            return
        from .driver import Driver
        from .ray_tune.tuner import run_tuner

        def job(trial: TrialRecord) -> TrialJob:
            return TrialJob(
                number=trial.number,
                params=trial.params | runtime_settings(study.record.space, trial.method),
                code=study.record.space.code.get(trial.method),
                encoders=study.record.space.encoders,
                tuned_depths=study.record.space.tuned_depths,
                resources=probe.resources,
                requirements=requirements,
                cache=workspace.cache if cluster.is_private else None,
            )

        try:
            run_tuner(Driver(study, observe, sync.lease.holder), job, probe, scratch, should_stop)
        finally:
            observe(study.snapshot())  # so that storage and MLflow catch up while Ray stops

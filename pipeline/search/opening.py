"""Making a sweep ready for its trials: its checks, its lease, its pack and stored features."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ...models.devices import best_device, cpu_only
from ...models.errors import FewsweepError
from ...models.network import Network
from ...models.pretrained.shared_backbone import release_backbones
from ..data.pack import Pack
from ..data.progress import ProgressCallback
from ..data.storage import LocalFolder, explain_storage_errors, open_folder
from ..data.transfer import store_pack
from ..training.cache_space import size_text
from ..training.config import TrialConfig
from ..training.encoder_store import EncoderStore
from ..training.features import pack_preprocessing
from ..training.process import release_memory
from ..training.tuning.plan import store_bytes, stored_depths
from ..workspace import Workspace
from .ray_tune.node_requirements import NodeRequirements, installed_versions
from .ray_tune.options import ClusterOptions
from .space_checks import check_space
from .storage.location import SweepLocation
from .storage.locking import lock_study
from .storage.lookup import find_sweep
from .storage.retrieval import sweep_encoders
from .storage.sync import StorageSync
from .study.defaults import with_defaults
from .study.optuna_study import Study
from .study.records import Observer, Sweep
from .study.spec import SweepSpec, space_to_resume

log = logging.getLogger(__name__)


class CheckedSweep(NamedTuple):
    spec: SweepSpec  # with its pretrained encoders pinned
    frozen: list[TrialConfig]  # as in `CheckedSpace`


def check_sweep(workspace: Workspace, spec: SweepSpec, pack: Pack) -> CheckedSweep:
    before = find_sweep(workspace, spec.name, spec.storage)
    space = spec.space
    if before and before.trials:
        space = with_defaults(*space_to_resume(before, spec))
        space = space.model_copy(update={"encoders": sweep_encoders(workspace, before)})
    encoders, frozen = check_space(space, pack)
    spec = replace(spec, space=spec.space.model_copy(update={"encoders": encoders}))
    if spec.space.sampler == "grid" and spec.trials > spec.space.grid_size():
        spec = replace(spec, trials=spec.space.grid_size())
        log.warning("The grid has %d points, so the sweep has that many trials.", spec.trials)
    return CheckedSweep(spec, frozen)


@dataclass(frozen=True)
class OpenSweep:
    study: Study
    sync: StorageSync
    show: Observer  # to be called after each change
    requirements: NodeRequirements
    cache: Path | None  # as in a job


@contextmanager
def open_sweep(
    workspace: Workspace,
    spec: SweepSpec,
    pack: Pack,
    cluster: ClusterOptions,
    observe: Observer,
    progress: ProgressCallback,
) -> Iterator[OpenSweep]:
    """`observe` is shown the sweep at its start, after each change and at its end."""
    with lock_study(workspace, spec) as (study, sync):

        def show(sweep: Sweep) -> None:
            sync(sweep)
            if not sync.is_replaced:
                observe(sweep)

        try:
            show(study.snapshot(driver=sync.lease.holder))
            source = pack_for_workers(pack, spec.pack, sync.location, cluster, progress)
            folder = str(sync.location.folder)
            requirements = NodeRequirements(
                installed_versions(), folder, sync.lease.id, source, spec.pack_digest
            )
            cache = workspace.cache if cluster.is_private else None
            yield OpenSweep(study, sync, show, requirements, cache)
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


def pack_for_workers(
    pack: Pack,
    given: str,
    location: SweepLocation,
    cluster: ClusterOptions,
    progress: ProgressCallback,
) -> str:
    """Where they find the pack that the user gave as `given`. A local one is copied to storage."""
    if location.storage and isinstance(open_folder(given), LocalFolder):
        copy = location.pack(pack.manifest.digest)
        with explain_storage_errors(copy):
            store_pack(pack, copy, progress)
        given = str(copy)
    return str(pack.folder) if cluster.is_private else given


def store_features(
    checked: CheckedSweep,
    pack: Pack,
    cluster: ClusterOptions,
    cache: Path,
    progress: ProgressCallback,
) -> None:
    """On a private Ray. A cluster's nodes encode for themselves, on their own GPUs."""
    for config in checked.frozen if cluster.is_private else []:
        with cpu_only(cluster.gpus_per_trial == 0):
            _fill_store(config, checked.spec.space.tuned_depths, pack, cache, progress)
        release_backbones()  # the trials need the GPU's memory
        release_memory()


def _fill_store(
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

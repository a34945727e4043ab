"""Starting, resuming and extending a sweep, which are one operation: bring it to N trials."""

import logging
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from ...models import VERSION
from ...models.errors import FewsweepError
from ...models.files import write_whole
from ...models.network import Network
from ...models.pretrained.backbones import release_backbones
from ...search_spaces.space import Space
from ..data.pack import Pack
from ..data.progress import ProgressCallback, no_progress
from ..data.storage import LocalFolder, explain_storage_errors, open_folder
from ..data.transfer import store_pack
from ..training.config import TrialConfig
from ..training.encoder_store import EncoderStore, size_text
from ..training.features import pack_preprocessing
from ..training.fine_tuning import store_bytes, stored_depths
from ..training.process import release_memory
from ..workspace import DEFAULT_KEEP, STUDY, TRIALS, Workspace
from .checks import CheckedSweep, check_sweep, space_entries, space_to_resume
from .distinct import reachable_trials
from .driver import Driver
from .jobs import Executor, Pool
from .lease import Lease, LeaseKeeper, become_driver
from .lookup import SweepLocation, latest_study, locate_sweep, remove_study, study_bytes
from .node import NodeRequirements, installed_versions
from .points import method_defaults, runtime_settings, with_defaults
from .ray_cluster import connect
from .records import Observer, Sweep, SweepRecord, SweepSpec, Timings, TrialRecord
from .resources import ClusterOptions, is_in_process
from .signals import StopRequest
from .sizing import time_sweep
from .study import Study, create_study, quiet_optuna
from .tuning_policy import fine_tuned_depths
from .worker import InProcessExecutor, local_device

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
    """Run a sweep's trials, until they end or all fail alike, or `deadline` by time.monotonic."""
    checked = check_sweep(workspace, spec, pack, local_device(cluster))
    with open_sweep(workspace, checked.spec, pack, cluster, observe, progress) as (driver, sync):
        if (sweep := driver.study.snapshot()).remaining:
            target, cache, driver.deadline = sweep.record.target, workspace.cache, deadline
            if cluster.is_private:
                driver.show_plan(time_sweep(driver.space, pack, target, cluster, cache))
            _store_features(checked, pack, cluster, cache, progress)
            pool = _SweepPool(driver)
            # So that storage and MLflow catch up while Ray stops.
            pool.callback(lambda: driver.observe(driver.study.snapshot()))
            assert driver.requirements
            run_pool(pool, cluster, [driver.requirements], target, [sync], deadline)
    return driver.study.snapshot()


class _SweepPool(Pool):
    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._driver = driver

    def on_start(self, workers: int) -> None:
        """Show a cluster's plan. Its workers may be unlike this machine, so nothing is timed."""
        if self._driver.timings is None:
            self._driver.show_plan(Timings(workers, len(self._driver.known)))


def run_pool(
    pool: Pool,
    cluster: ClusterOptions,
    requirements: Sequence[NodeRequirements],
    jobs: int,
    keepers: Collection[LeaseKeeper[Any]],
    deadline: float | None = None,
) -> None:
    """Run a pool on an executor that is sized for about `jobs` at once.

    It stops early on a signal, at the deadline, or when one of `keepers` has lost its lease.
    """

    def should_stop() -> bool:
        return stop() or any(keeper.is_replaced for keeper in keepers)

    with StopRequest(deadline) as stop, ExitStack() as stack:
        if should_stop():
            return
        executor: Executor
        if is_in_process():
            executor = InProcessExecutor(cluster)
        else:
            scratch = stack.enter_context(connect(cluster))
            from .ray_executor import RayExecutor  # Ray had to be configured before its import

            executor = RayExecutor(cluster, requirements, jobs, scratch, should_stop)
        if should_stop():
            return
        with pool:
            pool.on_start(min(jobs, max(1, executor.workers())))
            executor.run(pool, should_stop)
            if pool.error:
                raise pool.error


class StorageSync(LeaseKeeper[Sweep]):
    """Copies a sweep's study to its storage, and then deletes the checkpoints that are not kept."""

    def __init__(self, location: SweepLocation, lease: Lease, study: Study, path: Path) -> None:
        super().__init__(location.folder, lease)
        self.location, self.study, self._path = location, study, path
        sweep = study.snapshot()
        if location.storage:
            self.folder.write({"space.yaml": sweep.record.space_yaml().encode()})
        self.folder.remove_partials()
        self._copy_study(sweep)
        # A lost driver may have begun trials that its last copy of the study does not have.
        self._remove_checkpoints(sweep, keep_newer=False)
        self(sweep)

    def save(self, sweep: Sweep) -> None:
        if self._saved != sweep.trials:
            self._copy_study(sweep)
            # Only now, so that no copy of the study counts on a checkpoint that is gone.
            if self.holds_lease():
                self._remove_checkpoints(sweep, keep_newer=True)

    def _copy_study(self, sweep: Sweep) -> None:
        if self.location.storage:
            self.folder.write({STUDY: study_bytes(self._path)})
        self._saved: tuple[TrialRecord, ...] = sweep.trials

    def _remove_checkpoints(self, sweep: Sweep, keep_newer: bool) -> None:
        folder, to_keep = self.folder / TRIALS, sweep.checkpointed
        for name in filter(str.isdecimal, folder.names()):
            if int(name) not in to_keep and not (keep_newer and int(name) >= len(sweep.trials)):
                folder.remove(name)


@contextmanager
def lock_study(workspace: Workspace, spec: SweepSpec) -> Iterator[tuple[Study, StorageSync]]:
    """Open a study as its only writer. Call the StorageSync after each change."""
    path = workspace.study(spec.name)
    location, _ = locate_sweep(workspace, spec.name, spec.storage)

    def begin(lease: Lease) -> StorageSync:
        record = _take_over(workspace, location, spec, lease)
        return StorageSync(location, lease, stack.enter_context(Study.open(path, record)), path)

    driving = become_driver(f"sweep {spec.name!r}", path, location.folder, begin)
    with quiet_optuna(), ExitStack() as stack, driving as sync:
        yield sync.study, sync


def _take_over(
    workspace: Workspace, location: SweepLocation, spec: SweepSpec, lease: Lease
) -> SweepRecord:
    """Put the sweep's latest study in the workspace, and return the record for this launch."""
    path = workspace.study(spec.name)
    _, local = locate_sweep(workspace, spec.name, spec.storage)  # again, now that it is locked
    before, stored = latest_study(location, local)
    # A sweep without trials may still change its space or pack, in case they were mistyped.
    if before and before.trials:
        space, defaults = space_to_resume(workspace, before, spec)
        if _searched(space) != _searched(spec.space):
            message = "The sweep %r keeps the space that it began with, which differs from %s now."
            log.warning(message, spec.name, spec.space.preset)
        _warn_of_another_runtime(before.record.space, space)
    else:
        space = spec.space
        defaults = {method: method_defaults(space, method) for method in space.methods}
    record = SweepRecord(
        written_by=VERSION,
        id=before.record.id if before else uuid.uuid4().hex,
        started=before.record.started if before else time.time(),
        space=space,
        defaults=defaults,
        pack=spec.pack,
        pack_digest=spec.pack_digest,
        size=spec.size,
        grouping=spec.grouping,
        target=reachable_trials(
            with_defaults(space, defaults), before.trials if before else (), spec.trials
        ),
        storage=location.storage,
        keep=spec.keep or (before.record.keep if before else DEFAULT_KEEP),
        comparison=before.record.comparison if before else spec.comparison,
        leases=(*(before.record.leases if before else ()), lease.id),
    )
    LocalFolder(path.parent).remove_partials()
    if stored:
        remove_study(path)
        write_whole({path: stored})
    elif before is None:
        create_study(path, record)
    return record


def _searched(space: Space) -> dict[tuple[str, str], object]:
    """List what identifies a space, apart from its budget, which `run` may have chosen."""
    return space_entries(space.with_budget(0))


def _warn_of_another_runtime(stored: Space, space: Space) -> None:
    """Name each runtime setting that changes, since a `--set` may have been left out by mistake."""
    changes = {
        (key, runtime_settings(stored, method)[key], value)
        for method in space.methods
        for key, value in runtime_settings(space, method).items()
    }
    for key, was, now in sorted(changes, key=str):
        if was != now:
            log.warning("The sweep ran with %s=%s, and goes on with %s.", key, was, now)


@contextmanager
def open_sweep(
    workspace: Workspace,
    spec: SweepSpec,
    pack: Pack,
    cluster: ClusterOptions,
    observe: Observer,
    progress: ProgressCallback,
) -> Iterator[tuple[Driver, StorageSync]]:
    """Open a sweep as its driver. `observe` sees it at its start, at each change and at its end."""
    with lock_study(workspace, spec) as (study, sync):

        def show(sweep: Sweep) -> None:
            sync(sweep)
            if not sync.is_replaced:
                observe(sweep)

        try:
            show(study.snapshot(driver=sync.lease.holder))
            location = sync.location
            needs = node_requirements(workspace, pack, spec.pack, location, sync, cluster, progress)
            yield Driver(study, show, sync.lease.holder, needs), sync
        finally:
            show(study.snapshot())
    if sync.is_behind and sync.location.storage and not study.snapshot().remaining:
        raise FewsweepError(f"The trials have ended, but {sync.folder} lacks the last of them.")


def node_requirements(
    workspace: Workspace,
    pack: Pack,
    given: str,
    location: SweepLocation,
    keeper: LeaseKeeper[Any],
    cluster: ClusterOptions,
    progress: ProgressCallback,
) -> NodeRequirements:
    """Say what workers need to use the pack that was `given`. A local one is copied to storage."""
    if location.storage and isinstance(open_folder(given), LocalFolder):
        copy = location.pack(pack.manifest.digest)
        with explain_storage_errors(copy):
            store_pack(pack, copy, progress)
        given = str(copy)
    source, cache = (str(pack.folder), workspace.cache) if cluster.is_private else (given, None)
    return NodeRequirements(
        versions=installed_versions(),
        folder=str(keeper.folder),
        lease=keeper.lease.id,
        pack=source,
        pack_digest=pack.manifest.digest,
        image_size=pack.manifest.size,
        cache=cache,
        grouping=pack.manifest.grouping,
    )


def _store_features(
    checked: CheckedSweep,
    pack: Pack,
    cluster: ClusterOptions,
    cache: Path,
    progress: ProgressCallback,
) -> None:
    """Store the frozen encoders' features for this machine. A cluster's nodes encode their own."""
    release_backbones()
    for config in checked.frozen if cluster.is_private else []:
        depths = fine_tuned_depths(checked.spec.space)
        _fill_store(config, depths, pack, cache, local_device(cluster), progress)
        release_backbones()
    release_memory()  # the trials need what this and the check of a user's method took on the GPU


def _fill_store(
    config: TrialConfig,
    depths: Sequence[int],
    pack: Pack,
    cache: Path,
    device: torch.device,
    progress: ProgressCallback,
) -> None:
    """Store one encoder's features, and in the same pass the inputs of its fine-tuned blocks."""
    network = Network(config.method, pack.manifest.size, config.pinned).to(device)
    assert network.frozen_encoder
    preprocessing = pack_preprocessing(pack, config.recipe.eval_view)
    store = EncoderStore(network.frozen_encoder, preprocessing, pack, cache, network.device)
    stored = stored_depths(store, depths) if config.recipe.is_storable else []
    if store.missing_bytes("train", stored, mirrored=True):
        size = size_text(store_bytes(store, stored))
        log.warning("Fine-tuning %s keeps %s in %s.", store.encoder.name, size, cache)
    for split in ("train", "val"):
        for stage in store.fill(split, [0, *stored]):
            progress(*stage)

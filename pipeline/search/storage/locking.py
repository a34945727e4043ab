"""Becoming a sweep's one driver: creating its study, or taking it over from the last driver."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ....models import VERSION
from ....models.errors import InputError, StorageError
from ....models.files import write_whole
from ....search_spaces.points import runtime_settings
from ....search_spaces.space import Space
from ...data.storage import LocalFolder, explain_storage_errors
from ...workspace import DEFAULT_KEEP, Workspace
from ..study.defaults import resolve_defaults
from ..study.optuna_study import Study, create_study, quiet_optuna
from ..study.records import Sweep, SweepRecord
from ..study.spec import SweepSpec, space_to_resume
from ..study.sqlite_file import remove_study
from .lease import Lease, already_running, holds_lease, read_lease, take_lease
from .location import SweepLocation
from .lookup import latest_study, locate_sweep
from .sync import StorageSync

log = logging.getLogger(__name__)


@contextmanager
def lock_study(workspace: Workspace, spec: SweepSpec) -> Iterator[tuple[Study, StorageSync]]:
    """Open a study as its only writer. Call the StorageSync after each change."""
    path, what = workspace.study(spec.name), f"sweep {spec.name!r}"
    with quiet_optuna(), ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path.with_name("driver.lock")).acquire(timeout=0))
        except Timeout:
            folder = locate_sweep(workspace, spec.name, None)[0].folder
            raise InputError(already_running(what, read_lease(folder))) from None
        location, local = locate_sweep(workspace, spec.name, spec.storage)
        with explain_storage_errors(location.root):
            lease = take_lease(location.folder, what)
            try:
                study = stack.enter_context(closing(_open(path, location, local, spec, lease)))
                sync = StorageSync(location, path, lease)
                sync.begin(study.snapshot())
            except BaseException:
                with suppress(OSError, StorageError):
                    if holds_lease(location.folder, lease.id):
                        lease.write(location.folder, {}, released=True)
                raise
        with sync:
            yield study, sync


def _open(
    path: Path, location: SweepLocation, local: Sweep | None, spec: SweepSpec, lease: Lease
) -> Study:
    before, stored = latest_study(location, local)
    # A sweep without trials may still change its space or pack, in case they were mistyped.
    if before and before.trials:
        space, defaults = space_to_resume(before, spec)
        _warn_of_another_runtime(before.record.space, space)
    else:
        space, defaults = spec.space, resolve_defaults(spec.space)
    record = SweepRecord(
        written_by=VERSION,
        id=before.record.id if before else uuid.uuid4().hex,
        started=before.record.started if before else time.time(),
        space=space,
        defaults=defaults,
        pack=spec.pack,
        pack_digest=spec.pack_digest,
        target=max(spec.trials, len(before.trials) if before else 0),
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
    study = Study(path)
    study.update(record)
    study.catch_up()
    return study


def _warn_of_another_runtime(stored: Space, space: Space) -> None:
    """A `--set` that was left out by mistake would otherwise change the precision in silence."""
    changes = {
        (key, runtime_settings(stored, method)[key], value)
        for method in space.methods
        for key, value in runtime_settings(space, method).items()
    }
    for key, was, now in sorted(changes, key=str):
        if was != now:
            log.warning("The sweep ran with %s=%s, and goes on with %s.", key, was, now)

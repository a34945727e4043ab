"""Becoming a sweep's one driver: creating its study, or taking it over from the last driver."""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from ...models.errors import InputError, StorageError
from ...models.files import write_whole
from ...search_spaces.space import Space
from ..data.storage import LocalFolder, reaching
from ..workspace import USUAL_KEEP, Workspace
from .keeper import Keeper
from .lease import Lease, already_running, is_ours, read_lease, take_lease
from .records import Sweep, SweepRecord
from .stored import Home, current, locate
from .study import Study, create_study
from .study_file import remove_study


@dataclass(frozen=True)
class Aim:
    """What a command asks of a sweep."""

    name: str
    space: Space
    pack: str  # a path or a URI
    pack_digest: str
    trials: int
    storage: str | None = None
    keep: int | None = None


@contextmanager
def drive_study(workspace: Workspace, aim: Aim) -> Iterator[tuple[Study, Keeper]]:
    """Open a study as its only writer. The keeper is to be shown each change."""
    path = workspace.study(aim.name)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path.with_name("driver.lock")).acquire(timeout=0))
        except Timeout:
            folder = locate(workspace, aim.name, None)[0].folder
            raise InputError(already_running(aim.name, read_lease(folder))) from None
        home, local = locate(workspace, aim.name, aim.storage)
        with reaching(home.root):
            lease = take_lease(home.folder, aim.name)
            try:
                study = stack.enter_context(closing(_open(path, home, local, aim, lease)))
                keeper = Keeper(home, path, lease)
                keeper.begin(study.snapshot())
            except BaseException:
                with suppress(OSError, StorageError):
                    if is_ours(home.folder, lease.id):
                        lease.write(home.folder, {}, released=True)
                raise
        with keeper:
            yield study, keeper


def _open(path: Path, home: Home, local: Sweep | None, aim: Aim, lease: Lease) -> Study:
    before, stored = current(home, local)
    # Until it has a trial, a sweep is bound to nothing: its first command may have been mistaken.
    if before and before.trials:
        if aim.space.former == before.record.space:
            aim = replace(aim, space=before.record.space)
        _require_same(before.record, aim)
    record = SweepRecord(
        id=before.record.id if before else uuid.uuid4().hex,
        started=before.record.started if before else time.time(),
        space=aim.space,
        pack=aim.pack,
        pack_digest=aim.pack_digest,
        target=max(aim.trials, len(before.trials) if before else 0),
        storage=home.storage,
        keep=aim.keep or (before.record.keep if before else USUAL_KEEP),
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


def _require_same(stored: SweepRecord, wanted: Aim) -> None:
    name = wanted.name
    if stored.pack_digest != wanted.pack_digest:
        raise InputError(
            f"The sweep {name!r} ran on another pack ({stored.pack}, digest "
            f"{stored.pack_digest[:12]}). Use that pack to resume it, or give a new --name."
        )
    was, now = _entries(stored.space), _entries(wanted.space)
    for key in [*was, *now]:
        if was.get(key) != now.get(key):
            raise InputError(
                f"The sweep {name!r} ran on another space: {key} was {was.get(key, 'not set')} and "
                f"is now {now.get(key, 'not set')}. Repeat its space and --set options to resume "
                "it, or give a new --name."
            )
    for method in stored.space.methods:
        if stored.space.code.get(method) != wanted.space.code.get(method):
            raise InputError(
                f"The sweep {name!r} ran other code for {method}, so its trials would not compare "
                "with new ones. Restore the method's file to resume it, or give a new --name."
            )


def _entries(space: Space) -> dict[str, object]:
    fields = space.model_dump()
    own = {
        f"{method}'s {key}": domain
        for method, domains in fields["methods"].items()
        for key, domain in domains.items()
    }
    top = {"sampler": space.sampler, "pruning": space.pruning, "method": list(space.methods)}
    return top | fields["settings"] | own

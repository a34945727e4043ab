"""Getting back what a sweep used and made, wherever it is stored: its pack and its checkpoints."""

from contextlib import suppress
from pathlib import Path

from ...models.checkpoint import CARD, WEIGHTS
from ...models.errors import InputError
from ..data.pack import Pack
from ..data.storage import LocalFolder, reaching
from ..data.transfer import open_pack
from ..workspace import Workspace, trial_path
from .records import Sweep
from .stored import Home


def sweep_pack(workspace: Workspace, sweep: Sweep) -> tuple[str, Pack]:
    """The pack that a sweep ran on, and its location: where it was, or else the stored copy."""
    digest, home = sweep.record.pack_digest, Home.of_sweep(workspace, sweep)
    for location in (sweep.record.pack, str(home.pack(digest))):
        with suppress(InputError):
            pack = open_pack(location, workspace.cache)
            if pack.manifest.digest == digest:
                return location, pack
    raise InputError(
        f"{sweep.record.pack} does not hold the pack that {sweep.name!r} ran on (digest "
        f"{digest[:12]}). Say where that pack is with --pack."
    )


def copy_checkpoint(workspace: Workspace, sweep: Sweep, number: int, target: Path) -> bool:
    """Whether it is still kept. Working on a copy, a caller cannot lose it to a live driver."""
    folder = Home.of_sweep(workspace, sweep).folder / trial_path(number)
    with reaching(folder):
        files = {name: data for name in (WEIGHTS, CARD) if (data := folder.read(name)) is not None}
    LocalFolder(target).write(files)
    return len(files) == 2

"""Where a sweep's checkpoints and lease are: in the workspace, or in `--storage`."""

from dataclasses import dataclass

from ...data.storage import Folder, LocalFolder, open_folder
from ...workspace import SWEEPS, Workspace, check_name
from ..study.records import Sweep


@dataclass(frozen=True)
class SweepLocation:
    """Where a sweep's checkpoints and lease are. Storage is laid out as a workspace is."""

    root: Folder
    name: str
    storage: str | None  # None if the root is the workspace

    @classmethod
    def of(cls, workspace: Workspace, name: str, storage: str | None) -> "SweepLocation":
        own = LocalFolder(workspace.root)
        root = open_folder(storage) if storage else own
        return cls(root, check_name(name), None if root == own else str(root))

    @classmethod
    def of_sweep(cls, workspace: Workspace, sweep: Sweep) -> "SweepLocation":
        return cls.of(workspace, sweep.name, sweep.record.storage)

    @property
    def folder(self) -> Folder:
        return self.root / SWEEPS / self.name

    def pack(self, digest: str) -> Folder:
        return self.root / "packs" / digest

"""Checking that a node can train for a launch: its libraries, its storage and its pack.

The top of this file imports only the standard library, so that a node without our dependencies can
say so.
"""

import platform
import uuid
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata

from ....models.errors import FewsweepError, InputError

_LIBRARIES = ("torch", "torchvision", "numpy", "pyarrow", "pydantic", "safetensors", "pillow")
_NEEDED = ("filelock", "psutil", "pyyaml", "scipy")


@dataclass(frozen=True)
class NodeRequirements:
    """What a launch needs of each node that trains."""

    versions: dict[str, str]
    folder: str  # the sweep's, where its lease and checkpoints are
    lease: str
    pack: str
    pack_digest: str


def installed_versions() -> dict[str, str]:
    """Without build tags, so that a head with PyTorch for CPUs matches workers with CUDA."""
    found = {"python": platform.python_version().rpartition(".")[0]}
    for name in _LIBRARIES + _NEEDED:
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version(name).partition("+")[0]
            found[name] = version if name in _LIBRARIES else "installed"
    return found


def on_this_node(problem: object) -> str:
    return f"On the node {platform.node()}: {problem}"


def check_node(requirements: NodeRequirements) -> str | None:
    """Why this node cannot train for a launch, if it cannot."""
    try:
        require_versions(requirements)
        _require_storage(requirements)
    except FewsweepError as error:
        return on_this_node(error)
    return None


def require_versions(requirements: NodeRequirements) -> None:
    here = installed_versions()
    for name, version in requirements.versions.items():
        if here.get(name) != version:
            raise InputError(
                f"{name} is {here.get(name, 'missing')}, and the driver's is {version}. Install "
                "fewsweep on every node with the same constraints.txt."
            )


def _require_storage(requirements: NodeRequirements) -> None:
    from ...data.storage import explain_storage_errors, open_folder
    from ...data.transfer import require_pack
    from ..storage.lease import holds_lease

    folder, pack = open_folder(requirements.folder), open_folder(requirements.pack)
    with explain_storage_errors(folder):
        if not holds_lease(folder, requirements.lease):
            raise InputError(
                f"{folder} is not the folder that the driver sees. Give a --storage that every "
                "node can reach: a shared path, or an S3 URI."
            )
        probe = f".probe-{uuid.uuid4().hex}"
        folder.write({probe: b""})
        folder.remove(probe)
    with explain_storage_errors(pack):
        if not pack.names():
            raise InputError(f"The pack {pack} is not there. Give --storage, to have it copied.")
        require_pack(pack, requirements.pack_digest)

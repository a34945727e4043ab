"""What a node says of itself: its GPUs, its autoscaler, and whether it can train for a launch.

Ray runs these on nodes that may lack our dependencies, so the imports at the top are standard.
"""

import os
import platform
import shutil
import subprocess
import uuid
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from ...models.errors import FewsweepError, InputError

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
    image_size: int  # the pack's
    cache: Path | None = None  # the workspace's, unless the nodes are a cluster's
    grouping: str | None = None  # of the pack, as the launch sees it


def installed_versions() -> dict[str, str]:
    """List the libraries' versions without build tags, so that a CPU head matches CUDA workers."""
    found = {"python": platform.python_version().rpartition(".")[0]}
    for name in _LIBRARIES + _NEEDED:
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version(name).partition("+")[0]
            found[name] = version if name in _LIBRARIES else "installed"
    return found


def on_this_node(problem: object) -> str:
    """Put this node's name before a message."""
    return f"On the node {platform.node()}: {problem}"


def check_node(requirements: NodeRequirements) -> str | None:
    """Say why this node cannot train for a launch, or return None if it can."""
    try:
        require_versions(requirements)
        _require_storage(requirements)
    except FewsweepError as error:
        return on_this_node(error)
    return None


def require_versions(requirements: NodeRequirements) -> None:
    """Refuse a node whose libraries differ from the driver's."""
    here = installed_versions()
    for name, version in requirements.versions.items():
        if here.get(name) != version:
            raise InputError(
                f"{name} is {here.get(name, 'missing')}, and the driver's is {version}. Install "
                "fewsweep on every node with the same constraints.txt."
            )


def _require_storage(requirements: NodeRequirements) -> None:
    from ..data.storage import explain_storage_errors, open_folder
    from ..data.transfer import require_pack
    from .lease import holds_lease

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


def node_cache() -> Path:
    """Return the folder in which a cluster's node keeps packs and episodes."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fewsweep")
    return Path(os.environ.get("FEWSWEEP_CACHE") or usual).expanduser().resolve()


class GpuInfo(NamedTuple):
    is_apple: bool  # Ray counts Apple silicon as one GPU, which no trial uses
    memory_gib: float | None


def gpu_info() -> GpuInfo:
    """Describe this node's GPUs."""
    return GpuInfo(platform.system() == "Darwin", gpu_memory_gib())


def gpu_memory_gib() -> float | None:
    """Return the smallest GPU's memory. PyTorch would see only the cards that Ray has given out."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
    return min((int(mib) / 1024 for mib in listed if mib.isdecimal()), default=None)


def autoscaler_config(session: str) -> dict[str, Any]:
    """Read the head's autoscaler file. Ray has no API for it, so its command line is searched."""
    import psutil
    import yaml

    for process in psutil.process_iter(["cmdline"]):
        flags = dict(word.split("=", 1) for word in process.info["cmdline"] or [] if "=" in word)
        if session in flags.get("--logs-dir", "") and "--autoscaling-config" in flags:
            path = Path(process.cwd()) / Path(flags["--autoscaling-config"]).expanduser()
            return yaml.safe_load(path.read_text())
    return {}

"""What is asked of a node before it trains.

The top of this file imports only the standard library, so that a node without our dependencies can
say so.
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
from typing import Any

from ...models.errors import FewsweepError, InputError

_LIBRARIES = ("torch", "torchvision", "numpy", "pyarrow", "pydantic", "safetensors", "pillow")
_NEEDED = ("filelock", "psutil", "pyyaml", "scipy")


@dataclass(frozen=True)
class Needs:
    """What a launch needs of each node that trains."""

    versions: dict[str, str]
    folder: str  # the sweep's, where its lease and checkpoints are
    lease: str
    pack: str
    pack_digest: str


def versions() -> dict[str, str]:
    """Without the build, so that a head with PyTorch for CPUs matches workers with CUDA."""
    found = {"python": platform.python_version().rpartition(".")[0]}
    for name in _LIBRARIES + _NEEDED:
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version(name).partition("+")[0]
            found[name] = version if name in _LIBRARIES else "installed"
    return found


def on_this_node(problem: object) -> str:
    return f"On the node {platform.node()}: {problem}"


def fault(needs: Needs) -> str | None:
    """Why this node cannot train for a launch, if it cannot."""
    try:
        require_versions(needs)
        _require_storage(needs)
    except FewsweepError as error:
        return on_this_node(error)
    return None


def require_versions(needs: Needs) -> None:
    here = versions()
    for name, version in needs.versions.items():
        if here.get(name) != version:
            raise InputError(
                f"{name} is {here.get(name, 'missing')}, and the driver's is {version}. Install "
                "fewsweep on every node with the same constraints.txt."
            )


def _require_storage(needs: Needs) -> None:
    from ..data.storage import open_folder, reaching
    from ..data.transfer import require_pack
    from .lease import is_ours

    folder, pack = open_folder(needs.folder), open_folder(needs.pack)
    with reaching(folder):
        if not is_ours(folder, needs.lease):
            raise InputError(
                f"{folder} is not the folder that the driver sees. Give a --storage that every "
                "node can reach: a shared path, or an S3 URI."
            )
        probe = f".probe-{uuid.uuid4().hex}"
        folder.write({probe: b""})
        folder.remove(probe)
    with reaching(pack):
        if not pack.names():
            raise InputError(f"The pack {pack} is not there. Give --storage, to have it copied.")
        require_pack(pack, needs.pack_digest)


def cache() -> Path:
    """Where a cluster's node keeps packs and episodes."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fewsweep")
    return Path(os.environ.get("FEWSWEEP_CACHE") or usual).expanduser().resolve()


def card_gib() -> float | None:
    """The memory of the smallest GPU. PyTorch would see only the cards that Ray has given out."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
    return min((int(mib) / 1024 for mib in listed if mib.isdecimal()), default=None)


def autoscaler_config(session: str) -> dict[str, Any]:
    """On the head: the file that Ray's autoscaler was started with, of which Ray tells no one."""
    import psutil
    import yaml

    for process in psutil.process_iter(["cmdline"]):
        flags = dict(word.split("=", 1) for word in process.info["cmdline"] or [] if "=" in word)
        if session in flags.get("--logs-dir", "") and "--autoscaling-config" in flags:
            path = Path(process.cwd()) / Path(flags["--autoscaling-config"]).expanduser()
            return yaml.safe_load(path.read_text())
    return {}

"""Compiling the kernels for this processor, once, and calling them."""

import ctypes
import hashlib
import logging
import operator
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from ..files import partial_name, write_whole

log = logging.getLogger(__name__)

CHANNELS = 64  # as in vectors.h
SWITCH = "FEWSWEEP_KERNELS"
_FLAGS = (
    "-std=c++17",
    "-O2",
    "-march=native",
    "-ffp-contract=fast",
    "-fno-trapping-math",
    "-fopenmp",
)
_HERE = Path(__file__).parent


def kernels_support(*tensors: Tensor) -> bool:
    """Whether the kernels are there, and can work on these. A trace cannot record a kernel."""
    return (
        not torch.compiler.is_exporting()
        and all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
        and not torch.is_autocast_enabled("cpu")
        and available()
    )


def available() -> bool:
    return os.environ.get(SWITCH, "").lower() not in ("0", "off") and _library() is not None


def run(kernel: str, *arguments: Tensor | float | None) -> None:
    """Run a kernel on PyTorch's threads. It does not check the sizes that it is given."""
    getattr(_library(), kernel)(*map(_as_c, (torch.get_num_threads(), *arguments)))


def zeros_for_parts(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Make zeros with a leading axis of threads, where each adds up its own part of a sum."""
    return torch.zeros(torch.get_num_threads(), *shape, dtype=dtype)


def _as_c(argument: Tensor | float | None) -> object:
    if isinstance(argument, Tensor):
        assert argument.is_contiguous()
        return ctypes.c_void_p(argument.data_ptr())
    if isinstance(argument, float):
        return ctypes.c_double(argument)
    return None if argument is None else ctypes.c_longlong(operator.index(argument))


@cache
def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(str(build(_FLAGS)))
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", b"").decode(errors="replace").strip() or str(error)
        log.warning(
            "The CPU kernels cannot be built, so the networks take two or three times as long. "
            "Install g++, or set %s=off to go without. %s",
            SWITCH,
            cause.partition("\n")[0],
        )
        return None


def build(flags: tuple[str, ...]) -> Path:
    """Compile the kernels unless that was done before, and return the library's path."""
    compiler = [*shlex.split(os.environ.get("CXX") or "c++"), *flags]
    sources = sorted(_HERE.glob("*.cpp"))
    # The compiler's own macros name its version and this processor's instructions.
    key = hashlib.sha256(_output([*compiler, "-dM", "-E", "-x", "c++", os.devnull]))
    key.update(shlex.join(compiler).encode())
    for source in (*sources, _HERE / "vectors.h"):
        key.update(source.read_bytes())
    path = _private_folder() / f"{key.hexdigest()[:24]}.so"
    if not path.exists():
        partial = partial_name(path)
        _output([*compiler, "-shared", "-fPIC", "-o", str(partial), *map(str, sources)])
        # Flushed to disk, since a crash must not leave half a library under this name.
        write_whole({path: partial.read_bytes()})
        partial.unlink()
    return path


def _output(command: list[str]) -> bytes:
    return subprocess.run(command, capture_output=True, check=True).stdout


def _private_folder() -> Path:
    """Return the folder for compiled kernels. They get run, so it must be this user's alone."""
    folder = Path(tempfile.gettempdir(), f"fewsweep_kernels_{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(f"{folder} is open to other users.")
    return folder

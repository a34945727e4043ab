"""The device and the process that training runs in."""

import ctypes
import gc
import importlib.util
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from ...models.errors import InputError
from ..environment import is_dedicated_process
from .settings import Runtime

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def uses_bf16(runtime: Runtime, device: torch.device) -> bool:
    if runtime.precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return runtime.precision == "bf16"


def runtime_on(device: torch.device, runtime: Runtime) -> Runtime:
    """Return the runtime that applies on a device. The fast paths are for GPUs alone."""
    if device.type != "cuda":
        return Runtime(precision=runtime.precision)
    for key in ("compile_encoder", "fused_neighbours"):
        if getattr(runtime, key) and not importlib.util.find_spec("triton"):
            raise InputError(f"{key} needs Triton, which this PyTorch lacks. Leave it out.")
    return runtime


def random_generator(device: torch.device) -> torch.Generator:
    """Return the generator that dropout draws from on this device."""
    is_gpu = device.type == "cuda"
    return torch.cuda.default_generators[device.index] if is_gpu else torch.default_generator


@contextmanager
def training_on(device: torch.device) -> Iterator[None]:
    """Make a card the current one, for graphs and Triton. Afterwards, restore the random state."""
    is_gpu = device.type == "cuda"
    with (
        torch.random.fork_rng(range(torch.cuda.device_count() if is_gpu else 0)),
        torch.cuda.device(device) if device.index else nullcontext(),
    ):
        yield


def has_broken_cuda(error: BaseException, device: torch.device) -> bool:
    """Whether CUDA has had an error after which every call in this process fails too."""
    if isinstance(error, torch.AcceleratorError):
        return True
    try:
        if device.type == "cuda":
            torch.cuda.synchronize()  # cuDNN and cuBLAS report theirs as plain RuntimeErrors
    except RuntimeError:
        return True
    return False


def is_occupied(device: torch.device) -> bool:
    """Whether other processes hold most of a GPU's memory."""
    if device.type != "cuda":
        return False
    try:
        free, total = torch.cuda.mem_get_info(device.index)
    except RuntimeError:  # there is not even room to start CUDA
        return True
    return free + torch.cuda.memory_reserved(device.index) < total / 2


def tune_process() -> None:
    """Set up the whole process for fast training. Call it only in a process of our own."""
    torch.backends.cudnn.benchmark = True  # an episode's shapes never change
    # Have glibc reuse large blocks, which it otherwise maps and zeroes afresh at every step.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def tune_process_if_dedicated() -> None:
    if is_dedicated_process():
        tune_process()


def release_memory() -> None:
    """Free memory between trials, so that a worker does not keep what its largest one needed."""
    if torch.cuda.is_initialized():
        torch.compiler.reset()  # which would otherwise give up after eight trials' shapes
    gc.collect()
    torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

"""The device and the process that training runs in."""

import ctypes
import gc
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def tune_process() -> None:
    """This changes the whole process, so only the command line and Ray's workers call it."""
    torch.backends.cudnn.benchmark = True  # an episode's shapes never change
    if torch.cuda.is_available():
        torch.backends.cuda.preferred_linalg_library("cusolver")  # MAGMA waits for the GPU
    # Have glibc reuse large blocks, which it otherwise maps and zeroes afresh at every step.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_memory() -> None:
    """Between trials, so that a worker does not keep what its largest trial needed."""
    gc.collect()
    torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

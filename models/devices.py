"""Choosing the device, and saying why a GPU that is there cannot be used."""

import logging
import os
import re
import shutil
import subprocess
import warnings
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import torch

from .errors import InputError

log = logging.getLogger(__name__)

CPU = torch.device("cpu")

_OLDEST_DRIVERS = {12: 525, 13: 580}  # by CUDA's major version
_CUDA_13_CARDS = range(75, 130)  # the compute capabilities that PyTorch's build runs on
_CUDA_12_6_CARDS = range(50, 100)


class Gpu(NamedTuple):
    name: str
    capability: int  # 70 for 7.0; 0 if the driver is too old to say
    driver: int


def choose_device(name: str | None = None) -> torch.device:
    """Give the device that the user named or, without one, a GPU that works or else the CPU."""
    if name is None:
        return torch.device("cuda") if _has_usable_gpu() else CPU
    if not (named := re.fullmatch(r"cpu|cuda(?::(\d+))?", name.strip().lower())):
        raise InputError(f"--device {name} must be cpu, cuda, or a card's number such as cuda:1.")
    if named[0] != "cpu":
        if problem := gpu_problem(index := int(named[1] or 0)):
            raise InputError(f"--device {name} cannot be used. {problem}")
        if index >= (count := torch.cuda.device_count()):
            raise InputError(
                f"--device {name} is not among the {count} GPUs here. Use --device cpu."
            )
    return torch.device(named[0])


@cache
def _has_usable_gpu() -> bool:
    if problem := gpu_problem():
        log.warning("The GPU is not used, so this runs on the CPU. %s", problem)
    return not problem and torch.cuda.is_available()


def gpu_problem(index: int = 0) -> str | None:
    """Say why this PyTorch cannot use an NVIDIA card that is there, if so, and what to install."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own, about the same problems
        if not torch.cuda.is_available():
            return next((_explain(gpu) for gpu in _listed_gpus()), None)
        if index >= torch.cuda.device_count():
            return None
        major, minor = torch.cuda.get_device_capability(index)
    # PyTorch calls a card available even if it has no code for it.
    if not _lacks_code(capability := 10 * major + minor):
        return None
    driver = next((gpu.driver for gpu in _listed_gpus()), 0)
    return _explain(Gpu(torch.cuda.get_device_name(index), capability, driver))


def _lacks_code(capability: int) -> bool:
    """Whether PyTorch lists the cards that it was built for, and none of that code suits this one.

    Machine code (`sm`) runs on later cards of the same major version, and PTX on all later ones.
    """
    builds = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return bool(builds) and not any(
        int(built) <= capability and (kind == "compute" or int(built) // 10 == capability // 10)
        for kind, built in builds
    )


def _explain(gpu: Gpu) -> str:
    return (
        f"PyTorch {torch.__version__} {_cause(gpu)} pytorch.org gives each build's command, for "
        "torch and torchvision together."
    )


def _cause(gpu: Gpu) -> str:
    remedy = _remedy(gpu)
    if torch.version.cuda is None:
        return f"was built without CUDA. {remedy}"
    major = int(torch.version.cuda.partition(".")[0])
    # With too old a driver, PyTorch does not list what it was built for.
    is_too_old = major >= 13 and gpu.capability < _CUDA_13_CARDS.start
    if gpu.capability and (is_too_old or _lacks_code(gpu.capability)):
        return f"was not built for the {gpu.name}, which is sm_{gpu.capability}. {remedy}"
    if gpu.driver < (needed := _OLDEST_DRIVERS.get(major, 0)):
        return f"needs driver {needed}, and this machine has {gpu.driver}. {remedy}"
    return f"cannot start the {gpu.name}. Check CUDA_VISIBLE_DEVICES, and the build."


def _remedy(gpu: Gpu) -> str:
    if gpu.capability in _CUDA_13_CARDS and gpu.driver >= _OLDEST_DRIVERS[13]:
        return "Install the build for CUDA 13.0 (cu130)."
    if gpu.capability in _CUDA_12_6_CARDS and gpu.driver >= _OLDEST_DRIVERS[12]:
        return "Install the build for CUDA 12.6 (cu126)."
    if gpu.capability in _CUDA_12_6_CARDS or not gpu.capability:
        return (
            f"Install driver {_OLDEST_DRIVERS[12]} or later, and the build for CUDA 12.6 (cu126)."
        )
    if gpu.capability in _CUDA_13_CARDS:
        return (
            f"Install driver {_OLDEST_DRIVERS[13]} or later, and the build for CUDA 13.0 (cu130)."
        )
    if gpu.capability >= _CUDA_13_CARDS.stop:
        return "Install a later PyTorch, in its build for the latest CUDA."
    return "No present build runs on it."


def _listed_gpus() -> list[Gpu]:
    """Ask nvidia-smi, since PyTorch sees no card whose driver is too old for it."""
    if not shutil.which("nvidia-smi"):
        return []
    rows = re.findall(r"^(.+), (\d+)\.(\d), (\d+)\.", _query("compute_cap,"), re.MULTILINE)
    if rows:
        return [Gpu(name, int(major + minor), int(driver)) for name, major, minor, driver in rows]
    rows = re.findall(r"^(.+), (\d+)\.", _query(""), re.MULTILINE)
    return [Gpu(name, 0, int(driver)) for name, driver in rows]


def _query(more: str) -> str:
    query = ["nvidia-smi", f"--query-gpu=name,{more}driver_version", "--format=csv,noheader"]
    with suppress(subprocess.TimeoutExpired):
        return subprocess.run(query, capture_output=True, text=True, timeout=30).stdout
    return ""

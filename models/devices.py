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
_CUDA_13_CARDS = 75  # the lowest compute capability that it builds for
_CUDA_12_6_CARDS = range(50, 100)
_ON_THE_CPU = "The GPU is not used, so this runs on the CPU."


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
        if problem := gpu_problem():
            raise InputError(problem.replace(_ON_THE_CPU, f"--device {name} cannot be used."))
        if int(named[1] or 0) >= (count := torch.cuda.device_count()):
            raise InputError(
                f"--device {name} is not among the {count} GPUs here. Use --device cpu."
            )
    return torch.device(named[0])


@cache
def _has_usable_gpu() -> bool:
    if problem := gpu_problem():
        log.warning("%s", problem)
    return not problem and torch.cuda.is_available()


def gpu_problem() -> str | None:
    """Say why this PyTorch cannot use the machine's NVIDIA card, if so, and what to install."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (gpus := _listed_gpus()):
        return None
    with warnings.catch_warnings(action="ignore"):
        is_available = torch.cuda.is_available()
    # PyTorch calls a card available even if it has no code for it.
    builds = [int(n[3:].rstrip("af")) for n in torch.cuda.get_arch_list() if n.startswith("sm_")]
    gpu = gpus[0]
    if is_available and len({each.capability for each in gpus}) > 1:
        with warnings.catch_warnings(action="ignore"):
            name = torch.cuda.get_device_name()  # of the card that would be used
        gpu = next((each for each in gpus if each.name == name), gpu)
    if is_available and not 0 < gpu.capability < min(builds, default=0):
        return None
    return (
        f"{_ON_THE_CPU} {_cause(gpu, builds)} pytorch.org gives "
        "each build's command, for torch and torchvision together."
    )


def _cause(gpu: Gpu, builds: list[int]) -> str:
    ours = f"PyTorch {torch.__version__}"
    if gpu.capability >= _CUDA_13_CARDS and gpu.driver >= _OLDEST_DRIVERS[13]:
        remedy = "Install the build for CUDA 13.0 (cu130)."
    elif gpu.capability in _CUDA_12_6_CARDS and gpu.driver >= _OLDEST_DRIVERS[12]:
        remedy = "Install the build for CUDA 12.6 (cu126)."
    elif gpu.capability in _CUDA_12_6_CARDS or not gpu.capability:
        remedy = (
            f"Install driver {_OLDEST_DRIVERS[12]} or later, and the build for CUDA 12.6 (cu126)."
        )
    elif gpu.capability >= _CUDA_13_CARDS:
        remedy = (
            f"Install driver {_OLDEST_DRIVERS[13]} or later, and the build for CUDA 13.0 (cu130)."
        )
    else:
        remedy = "No present build runs on it."
    if torch.version.cuda is None:
        return f"{ours} was built without CUDA. {remedy}"
    major = int(torch.version.cuda.partition(".")[0])
    if 0 < gpu.capability < (oldest := min(builds, default=_CUDA_13_CARDS if major >= 13 else 0)):
        return f"{ours} needs sm_{oldest}, and the {gpu.name} is sm_{gpu.capability}. {remedy}"
    if gpu.driver < (needed := _OLDEST_DRIVERS.get(major, 0)):
        return f"{ours} needs driver {needed}, and this machine has {gpu.driver}. {remedy}"
    return f"{ours} cannot start the {gpu.name}. Check CUDA_VISIBLE_DEVICES, and the build."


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

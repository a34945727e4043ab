"""Which device is used. The cards are a script named nvidia-smi, and PyTorch's answers are set."""

import os
import subprocess
import sys

import pytest
import torch

from fewsweep.models import devices
from fewsweep.models.errors import InputError, is_out_of_gpu_memory, is_out_of_memory
from fewsweep.pipeline.commands.sweep import cluster_options
from fewsweep.pipeline.training.process import has_broken_cuda
from helpers import CPU

CUDA_13 = ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"]
CUDA_12_6 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def with_card(listed, is_available, cuda="13.0", builds=CUDA_13):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds * is_available)
        name, capability, *_ = listed.split(", ")
        version = [int(part) for part in capability.split(".")]
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(is_available))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: version)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        devices._has_usable_gpu.cache_clear()

    yield with_card
    devices._has_usable_gpu.cache_clear()


@pytest.mark.parametrize(
    ("listed", "is_available", "cuda", "words"),
    [
        ("Tesla V100-SXM2-16GB, 7.0, 580.65.06", True, "13.0", ["is sm_70", "cu126"]),
        ("Tesla V100-SXM2-16GB, 7.0, 535.104.05", False, "13.0", ["is sm_70", "cu126"]),
        ("NVIDIA A100, 8.0, 550.54.15", False, "13.0", ["needs driver 580", "has 550", "cu126"]),
        ("NVIDIA A100, 8.0, 515.65.01", False, "13.0", ["driver 525 or later"]),
        ("Tesla T4, 470.82.01", False, "13.0", ["has 470", "driver 525 or later"]),
        ("NVIDIA RTX 5090, 12.0, 570.1", False, "13.0", ["driver 580 or later"]),
        ("NVIDIA H100, 9.0, 580.65.06", False, None, ["without CUDA", "cu130"]),
    ],
)
def test_a_card_that_cannot_be_used_is_explained_once(
    machine, caplog, listed, is_available, cuda, words
):
    machine(listed, is_available, cuda)
    assert devices.choose_device() == devices.choose_device() == CPU
    (said,) = caplog.messages
    assert all(word in said for word in words)


@pytest.mark.parametrize(
    ("card", "cuda", "builds", "remedy"),
    [
        ("RTX 5090, 12.0", "12.6", CUDA_12_6, "cu130"),
        ("B200, 10.0", "12.6", CUDA_12_6, "cu130"),
        ("Unreleased, 13.0", "13.0", CUDA_13, "a later PyTorch"),
        ("L4, 8.9", "12.6", CUDA_12_6, None),
        ("RTX 5090, 12.0", "12.6", [*CUDA_12_6, "compute_90"], None),
    ],
)
def test_a_card_that_is_newer_than_the_build_needs_code_that_it_can_run(
    machine, card, cuda, builds, remedy
):
    machine(f"{card}, 580.65.06", True, cuda, builds)
    if remedy is None:
        assert devices.choose_device().type == "cuda"
        return
    assert devices.choose_device() == CPU
    with pytest.raises(InputError, match=f"was not built for the .*{remedy}"):
        devices.choose_device("cuda")


def test_the_named_card_is_the_one_checked_even_without_nvidia_smi(machine, monkeypatch):
    machine("A100, 8.0, 580.65.06", True, "12.6", CUDA_12_6)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(8, 0), (12, 0)].__getitem__)
    assert devices.choose_device("cuda:0").index == 0
    with pytest.raises(InputError, match="is sm_120"):
        devices.choose_device("cuda:1")


@pytest.mark.parametrize(
    ("error", "is_gpus"),
    [
        (torch.OutOfMemoryError("HIP out of memory."), True),
        (torch.AcceleratorError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), False),
        (MemoryError(), False),
    ],
)
def test_a_full_card_is_told_from_a_full_machine(error, is_gpus):
    assert is_out_of_memory(error) and is_out_of_gpu_memory(error) == is_gpus


def test_a_usable_card_is_used_unless_it_is_not_wanted(machine, caplog):
    machine("NVIDIA H100, 9.0, 580.65.06", True)
    assert (devices.choose_device("CPU"), devices.choose_device().type) == (CPU, "cuda")
    assert not caplog.messages


@pytest.mark.parametrize(("name", "cause"), [("gpu", "must be cpu"), ("cuda:9", "is not among")])
def test_a_device_that_cannot_be_used_is_refused(cli, model, pack, name, cause):
    refused = cli("evaluate", model, "--pack", pack.folder, "--device", name)
    assert refused.code == 2 and cause in refused.err


def test_device_cpu_keeps_trials_off_the_gpus_too():
    options = {"address": None, "cpus_per_trial": None, "gpus_per_trial": None}
    assert [cluster_options(options, name).gpus_per_trial for name in ("CPU", None)] == [0, None]


def test_only_a_real_cuda_error_counts_as_one():
    assert has_broken_cuda(torch.AcceleratorError("an illegal memory access"), CPU)
    assert not has_broken_cuda(ValueError("my head needs CUDA"), CPU)


@pytest.mark.parametrize("code", ["import fewsweep.pipeline.cli.app", "fewsweep.sweep"])
def test_windows_is_told_of_wsl(code):
    windows = "import sys, signal, fewsweep; sys.platform = 'win32'; del signal.SIGHUP"
    done = subprocess.run([sys.executable, "-c", f"{windows}; {code}"], capture_output=True)
    assert done.returncode == 1
    assert b"WSL" in done.stderr.splitlines()[-1]

"""The GPU's neighbour search, as far as a CPU can go: run by Triton's interpreter, and built."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fewsweep.models.heads import neighbours
from fewsweep.models.heads.base import Support
from helpers import assert_same_values_and_gradients

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.slow


def compare_with_the_table():
    from fewsweep.models.kernels import nearest_triton

    calls, search = [], nearest_triton.search
    nearest_triton.search = lambda *given: calls.append(given[2]) or search(*given)
    torch.manual_seed(0)
    # Sizes that fill no tile, and that spill over one. The last k is past the kernel's limit.
    for k, absolute, counts, positions, channels in [
        (1, False, (1, 1), 70, 64),
        (2, True, (1, 3), 25, 66),
        (3, False, (2, 2), 40, 6),
        (4, True, (1, 1), 4, 3),
        (5, False, (3, 3), 25, 33),
        (6, False, (1, 1), 9, 8),
    ]:
        examples = torch.randn(sum(counts), positions, channels, requires_grad=True)
        queries = torch.randn(3, positions, channels, requires_grad=True)
        found = []
        for is_on in (True, False):
            with neighbours.fused_search(is_on):
                products = neighbours.nearest_products(
                    Support(examples, counts), queries, k, absolute
                )
            found.append(products.sort(3).values)
        assert_same_values_and_gradients(*found, [examples, queries])
    assert calls == [1, 2, 2, 3, 4, 5]

    # A diverged network must show as one, and send no gradient out of bounds.
    values, places = search(torch.ones(2, 4), torch.full((2, 3, 4), torch.nan), 2, False)
    assert values.isnan().all() and 0 <= places.min() <= places.max() < 3


def test_it_has_the_tables_values_and_gradients():
    """In a new process, since Triton decides on import whether it interprets."""
    env = {"TRITON_INTERPRET": "1", "FEWSWEEP_KERNELS": "off"}
    env["PYTHONPATH"] = str(Path(__file__).parents[1])
    done = subprocess.run([sys.executable, __file__], env=os.environ | env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_it_builds_for_an_h100(tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from fewsweep.models.kernels import nearest_triton as ours

    def built(kernel, tensors, constants):
        types = tensors + ["i32"] * 3 + ["constexpr"] * len(constants)
        signature = dict(zip(kernel.arg_names, types, strict=True))
        source = triton.compiler.ASTSource(kernel, signature, constants)
        return triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    largest = {"K": neighbours.MAX_FUSED_K, "SLOTS": 8, "ABSOLUTE": True}
    search = built(ours.search_kernel, ["*fp32"] * 3 + ["*i32"], largest | ours.TILE)
    assert "wgmma" in search["ptx"] and search["cubin"]
    tensors = ["*fp32", "*fp32", "*i64"] + ["*fp32"] * 3
    assert built(ours.gradient_kernel, tensors, ours.GRADIENT_TILE)["cubin"]


if __name__ == "__main__":
    compare_with_the_table()

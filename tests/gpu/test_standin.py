"""Runs `on_card.py` on the stand-in card, and checks that it leaves no command out."""

import sys
from pathlib import Path

import pytest
import torch

from fewsweep.pipeline.commands import COMMANDS
from gpu import on_card
from processes import Program

CONSTRAINTS = (Path(__file__).parents[2] / "constraints.txt").read_text().split()
IS_PINNED = f"torch=={torch.__version__.partition('+')[0]}" in CONSTRAINTS


def test_each_command_is_run_on_the_standin_or_runs_no_network():
    lines = on_card.ON_THE_CARD + on_card.OFF_THE_CARD + on_card.NO_NETWORK
    assert {line.replace("gallery ", "gallery_").split()[0] for line in lines} == set(COMMANDS)


@pytest.mark.slow
@pytest.mark.skipif(
    not (IS_PINNED and torch.version.cuda and sys.platform == "linux") or torch.cuda.is_available(),
    reason="needs the PyTorch of constraints.txt, in its build for CUDA, and no real GPU",
)
def test_on_the_standin(tmp_path):
    # With `sys`, what PyTorch's C++ prints goes to the process's own standard error.
    options = ["--capture=sys", "-p", "no:cacheprovider", "--basetemp", tmp_path / "child"]
    child = Program(sys.executable, "-m", "pytest", on_card.__file__, *options, cwd=tmp_path)
    assert child.process.wait(1200) == 0, child.out + child.err
    assert "Warning" not in child.err

"""The benchmarks compare like with like, and their commands run. Nothing here is timed."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from benchmarks import ROOT, agreement, textbook
from fewsweep.models.heads import neighbours
from fewsweep.models.network import Network
from fewsweep.models.registry import METHODS
from fewsweep.pipeline.data.demo_images import draw_species
from fewsweep.pipeline.training import optimiser
from fewsweep.pipeline.training.phases.episodic import GraphedStep
from graphs import act_out_graphs, take_the_gpus_paths
from helpers import shaken
from processes import environment_without

pytestmark = pytest.mark.slow


def matched(ours, plain):
    """Gives the baseline our weights, and returns both lists."""
    mine, theirs = list(ours.parameters()), list(plain.parameters())
    assert [w.numel() for w in mine] == [w.numel() for w in theirs]
    for weight, other in zip(mine, theirs, strict=True):
        other.data = weight.data.reshape(other.shape).clone()
    return mine, theirs


@pytest.mark.parametrize("shot", [1, 2])
@pytest.mark.parametrize("method", ["dn4", "ndpnet", "lrpabn"])
def test_the_baseline_has_our_losses_and_gradients(method, shot):
    torch.manual_seed(0)
    ours, plain = (
        shaken(Network(METHODS[method](), 32)),
        textbook.NETWORKS[method](shot, 32).double(),
    )
    mine, theirs = matched(ours, plain)
    images, labels = torch.randn(5 * shot + 10, 3, 32, 32).double(), torch.arange(10) // 2
    for objective, other in zip(ours.head.objectives(), plain.objectives(), strict=True):
        losses = objective(*ours.encode_episode(images, (shot,) * 5), labels), other(images, labels)
        torch.testing.assert_close(*losses)
        gradients = (
            torch.cat([g.flatten() for g in torch.autograd.grad(*pair, materialize_grads=True)])
            for pair in zip(losses, (mine, theirs), strict=True)
        )
        torch.testing.assert_close(*gradients)


def test_easyfsl_ranks_the_classes_as_our_protonet_does():
    torch.manual_seed(0)
    ours, peer = Network(METHODS["protonet"](), 32).eval(), textbook.EasyProtoNet(2, 32).eval()
    matched(ours, peer)
    images = torch.randn(20, 3, 32, 32) * torch.rand(20, 3, 1, 1)
    assert torch.equal(ours(images, (2,) * 5).argsort(), peer(images).argsort())


def test_the_baseline_loads_nothing_of_ours():
    code = "import sys, benchmarks.baseline, benchmarks.isolation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).split()
    assert "torch" in loaded and not [name for name in loaded if name.startswith("fewsweep")]


def test_the_check_of_a_device_notices_a_wrong_gradient(pack, monkeypatch):
    assert agreement.check(pack.folder, {"method": "dn4"}, "cpu", 1).problems == []
    backward = neighbours._NearestProducts.backward

    def wrong(ctx, grad):
        rows, classes, *rest = backward(ctx, grad)
        return rows, -classes, *rest

    monkeypatch.setattr(neighbours._NearestProducts, "backward", wrong)
    problems = agreement.check(pack.folder, {"method": "dn4"}, "cpu", 1).problems
    assert [text.partition(" is ")[0] for text in problems] == ["bf16 gradient", "float32 gradient"]


def test_the_check_of_a_device_notices_a_wrong_muon_update(pack, monkeypatch):
    orthogonal = optimiser._orthogonal
    monkeypatch.setattr(
        optimiser, "_orthogonal", lambda m: orthogonal(m) * (1.2 if m.dtype == torch.float32 else 1)
    )
    found = agreement.check(pack.folder, {"method": "protonet", "optimiser": "muon"}, "cpu", 1)
    assert found.problems == ["muon update is off by 0.2"]


@pytest.mark.parametrize("is_stale", [False, True])
def test_the_check_of_a_graph_notices_stale_inputs(pack, tmp_path, monkeypatch, is_stale):
    act_out_graphs(monkeypatch)
    if is_stale:
        call = GraphedStep.__call__
        monkeypatch.setattr(
            GraphedStep,
            "__call__",
            lambda self, new: call(self, self._captured[1] if self._captured else new),
        )
    settings = {"method": "lrpabn", "optimiser": "muon"}
    trainers = agreement.Trainers(pack.folder, tmp_path, settings)
    errors = agreement.graph_errors(trainers, "cpu")
    found = agreement.Findings(dict([next(errors)] if is_stale else errors), None)
    assert ("graph gradient" in found.problems[0]) if is_stale else not found.problems
    assert is_stale or "graph muon" in found.errors


def test_the_check_of_a_fast_path_notices_a_wrong_search(pack, monkeypatch):
    def problems():
        return agreement.check(
            pack.folder, {"method": "dn4", "queries": 1}, "cpu", 1, "fused"
        ).problems

    def search(rows, classes, k, absolute):
        return (classes @ rows.T).permute(2, 0, 1).topk(k, largest=is_right)

    take_the_gpus_paths(monkeypatch)
    # The real one is tested in a process of its own.
    kernel = SimpleNamespace(search=search, gradients=neighbours._gradients)
    monkeypatch.setattr("fewsweep.models.kernels.nearest_triton", kernel, raising=False)
    is_right = True
    assert problems() == []
    is_right = False
    assert [text.partition(" is ")[0] for text in problems()] == ["fused loss", "fused gradient"]


@pytest.mark.slow
def test_the_gpu_command_runs_on_a_bare_pytorch_image(tmp_path):
    absent = "fewsweep ray optuna mlflow scipy yaml psutil rich typer sqlalchemy easyfsl"
    python = environment_without(tmp_path / "bare", absent.split()) / "python"
    for part in ("benchmarks", "models", "pipeline"):
        shutil.copytree(ROOT / part, tmp_path / part)
    draw_species(tmp_path / "birds", classes=10, images=16)
    options = "--device cpu --size 32 --splits 5/5/0 --episodes 2 --only Check.gnn|Learn.lrpabn"

    def run(*more):
        command = [python, "-m", "benchmarks", "gpu", "birds", "birds", *options.split(), *more]
        return subprocess.run(command, capture_output=True, text=True)

    cut, whole = run("--minutes", "0.001"), run()
    assert cut.returncode == 1 and "Stopped" in cut.stderr
    assert whole.returncode == 0, whole.stderr
    assert "| Check gnn | bf16 loss" in whole.stdout and "validation" in whole.stdout

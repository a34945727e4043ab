"""As much of the GPU path as runs on a CPU. `python -m benchmarks gpu` checks the real thing."""

import sys
from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from fewsweep.models.checkpoint import load_model
from fewsweep.models.errors import InputError
from fewsweep.models.heads import neighbours
from fewsweep.models.network import Network
from fewsweep.models.registry import METHODS, ROWS, find_method
from fewsweep.pipeline.training import batches
from fewsweep.pipeline.training.phases.episodic import WARM_UP
from fewsweep.pipeline.training.process import runtime_on
from fewsweep.pipeline.training.settings import Runtime
from graphs import Graph, act_out_graphs, take_the_gpus_paths
from helpers import CPU, RECIPE, episodic_phase, make_trainer

SMALL = {"queries": 1, "augment": "affine", "lr_halve_every": 0}


def losses(trainer, steps):
    size = trainer.record.recipe.episodes_per_step
    return [
        episodic_phase(trainer).step(range(n * size, (n + 1) * size)).item() for n in range(steps)
    ]


def assert_same_training(one, other, steps):
    assert losses(one, steps) == losses(other, steps)
    torch.testing.assert_close(one.network.state_dict(), other.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("augment", ["none", "affine"])
def test_resident_images_train_as_streamed_ones(pack, tmp_path, monkeypatch, augment):
    streamed = make_trainer(pack, tmp_path / "one", augment=augment)
    assert episodic_phase(streamed).loader.resident is None
    monkeypatch.setattr(batches, "fits_on", lambda device, size: True)
    monkeypatch.setattr(batches, "_UPLOAD_BYTES", 30_000)
    resident = make_trainer(pack, tmp_path / "other", augment=augment)
    assert episodic_phase(resident).loader.load(0)[0].shape == (15,)
    assert_same_training(resident, streamed, 3)


@pytest.mark.parametrize(
    ("free", "share", "fits"), [(80, 1.0, True), (80, 0.25, False), (20, 1.0, False)]
)
def test_a_pack_is_resident_only_in_a_part_of_the_trials_memory(monkeypatch, free, share, fits):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free << 30, 80 << 30))
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: share)
    assert batches.fits_on(torch.device("cuda"), 6 << 30) == fits


@pytest.mark.parametrize("method", METHODS)
def test_a_replayed_step_is_the_eager_step(pack, tmp_path, monkeypatch, method):
    act_out_graphs(monkeypatch)
    monkeypatch.setattr(batches, "fits_on", lambda device, size: True)
    eager, graphed = (
        make_trainer(pack, tmp_path / "m", method=method, cuda_graph=graph, **SMALL)
        for graph in (False, True)
    )
    assert_same_training(graphed, eager, WARM_UP + 3)
    assert Graph.replays == 3


@pytest.mark.parametrize("recipe", [{"optimiser": "sgd"}, RECIPE], ids=["sgd", "muon"])
def test_a_graph_follows_the_schedule_evaluations_and_a_last_short_step(
    pack, tmp_path, monkeypatch, recipe
):
    act_out_graphs(monkeypatch)
    settings = SMALL | recipe | {"method": "lrpabn", "episodes_per_step": 2}
    settings |= {"episodes": 23, "eval_every": 8, "lr_halve_every": 12}
    curves = []
    for graph in (False, True):
        trainer = make_trainer(pack, tmp_path / str(graph), cuda_graph=graph, **settings)
        curves.append([(e.score, e.train_loss) for _, e in trainer.run() if e])
    assert curves[0] == curves[1]
    assert (Graph.captures, Graph.replays) == (1, 11 - WARM_UP)


def test_a_head_that_reads_a_value_cannot_be_captured(pack, tmp_path, monkeypatch):
    """So the tests above do show that no method waits for the device."""
    act_out_graphs(monkeypatch)
    trainer = make_trainer(pack, tmp_path / "m", cuda_graph=True, **SMALL)
    trainer.network.head.register_forward_hook(lambda head, _, out: out * head.scale.item())
    with pytest.raises(AssertionError, match="cannot be captured"):
        losses(trainer, WARM_UP + 1)


@pytest.mark.parametrize("name", [*METHODS, *ROWS])
def test_a_step_keeps_to_its_device_and_reads_no_value(name):
    """The meta device has no values to read, and takes the branches that a GPU does."""
    network = Network(find_method(name)(), 48).to("meta")
    images, labels = torch.empty(15, 3, 48, 48, device="meta"), torch.arange(10, device="meta")
    for objective in network.head.objectives():
        objective(*network.encode_episode(images, (1,) * 5), labels).backward()
    assert all(w.grad.is_meta for w in network.parameters() if w.requires_grad)


def test_the_gpus_search_finds_the_cpus_neighbours():
    class OnGpu(torch.Tensor):
        is_cpu = False

    table = torch.randn(3, 20, 7, generator=torch.Generator().manual_seed(0))
    found = neighbours._search(table.clone().as_subclass(OnGpu), 3, absolute=False)
    for ours, plain in zip(found, table.permute(2, 0, 1).topk(3), strict=True):
        assert ours.tolist() == plain.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["frae", "conv64"])
def test_an_encoder_compiles_as_one_graph_once(pack, tmp_path, monkeypatch, encoder):
    """With the compiler's tracing, of both passes, and without its slow generation of code."""
    take_the_gpus_paths(monkeypatch)
    counter = CompileCounterWithBackend("aot_eager")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter, fullgraph=True))
    torch.compiler.reset()
    curves = []
    for is_on in (False, True):
        settings = SMALL | {"encoder": encoder, "episodes": 4, "eval_every": 2, "lr": 1e-5}
        trainer = make_trainer(pack, tmp_path / str(is_on), compile_encoder=is_on, **settings)
        curves.append([e.train_loss for _, e in trainer.run() if e])
    assert curves[1] == pytest.approx(curves[0], rel=1e-3)
    assert counter.frame_count == 1
    assert load_model(tmp_path / "True", CPU).network.parameter_count() > 100_000


def test_a_cpu_passes_over_the_fast_paths_and_a_gpu_needs_triton_for_two(monkeypatch):
    asked = Runtime(precision="bf16", cuda_graph=True, compile_encoder=True, fused_neighbours=True)
    assert runtime_on(CPU, asked) == Runtime(precision="bf16")
    monkeypatch.setitem(sys.modules, "triton", None)
    assert runtime_on(torch.device("cuda"), Runtime(cuda_graph=True)).cuda_graph
    with pytest.raises(InputError, match="compile_encoder needs Triton"):
        runtime_on(torch.device("cuda"), asked)


def test_bf16_is_for_the_encoder_alone(pack, tmp_path):
    trainers = [
        make_trainer(pack, tmp_path / "m", precision=precision, **SMALL)
        for precision in ("bf16", "auto")
    ]
    seen = []
    for trainer in trainers:
        for part in (trainer.network.encoder, trainer.network.head):
            part.register_forward_hook(lambda module, given, out: seen.append(out.dtype))
    short, full = (losses(trainer, 1) for trainer in trainers)
    assert seen == [torch.bfloat16, torch.float32, torch.float32, torch.float32]
    assert short == pytest.approx(full, rel=0.02)
    assert {w.grad.dtype for w in trainers[0].network.parameters()} == {torch.float32}

"""CUDA's graph capture, acted out on a CPU.

As with the real thing, a capture changes nothing and may not read a tensor's value, and a replay
repeats the captured operations on the same memory, with no Python between them.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_WAITS = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _needs_the_host(operation, arguments):
    if operation is torch.ops.aten.index.Tensor:  # only a mask makes the shape depend on the data
        return any(index.dtype == torch.bool for index in _tensors(arguments[1]))
    # The second is a tensor made from Python's numbers, which a GPU would have to be sent.
    return any(tag in _WAITS for tag in operation.tags) or "lift_fresh" in str(operation)


class Graph(TorchDispatchMode):
    captures = replays = 0

    def __init__(self):
        super().__init__()
        Graph.captures += 1
        self.operations, self.before = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        assert not _needs_the_host(operation, arguments), f"{operation} cannot be captured"
        if operation._schema.is_mutable or "batch_norm" in str(operation):
            self.before += [(each.data, each.clone()) for each in _tensors(arguments)]
        result = operation(*arguments, **options)
        if _tensors(arguments) or _tensors(result):
            # Aliases, so that autograd cannot tell that the capture holds on to a gradient.
            given, outputs = torch.utils._pytree.tree_map_only(
                torch.Tensor, torch.Tensor.detach, ((arguments, options), result)
            )
            self.operations.append((operation, given, outputs))
        return result

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for operation, (arguments, options), outputs in self.operations:
            results = operation(*arguments, **options)
            for place, result in zip(_tensors(outputs), _tensors(results), strict=True):
                if place.data_ptr() != result.data_ptr():
                    place.data.copy_(result)


@contextmanager
def _capture(graph, **options):
    with torch.random.fork_rng(devices=[]), graph:
        yield
    for tensor, value in reversed(graph.before):
        if not torch.equal(tensor, value):
            tensor.copy_(value)


def take_the_gpus_paths(monkeypatch):
    monkeypatch.setenv("FEWSWEEP_KERNELS", "off")  # a GPU runs PyTorch's forms
    monkeypatch.setattr(
        "fewsweep.pipeline.training.phases.episodic.runtime_on", lambda device, runtime: runtime
    )


def act_out_graphs(monkeypatch):
    stream = SimpleNamespace(wait_stream=lambda other: None)
    take_the_gpus_paths(monkeypatch)
    monkeypatch.setattr(Graph, "captures", 0)
    monkeypatch.setattr(Graph, "replays", 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", _capture)
    monkeypatch.setattr(torch.cuda, "Stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: nullcontext())

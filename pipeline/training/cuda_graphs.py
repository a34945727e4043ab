"""Replaying a step as a CUDA graph: one launch in place of hundreds."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .batches import Batch

# Steps that cuDNN needs to choose its algorithms, and the optimiser to make its state.
WARM_UP = 3


class GraphedStep:
    """A step that calls `work`, or replays its capture. Every call trains, the warm-up included.

    Whatever changes from step to step must be in a tensor: the batches, and the learning rates.
    """

    def __init__(self, work: Callable[[Sequence[Batch]], Tensor]) -> None:
        self._work = work
        self._stream = torch.cuda.Stream()
        self._calls = 0
        self._captured: tuple[torch.cuda.CUDAGraph, Sequence[Batch], Tensor] | None = None

    def __call__(self, episodes: Sequence[Batch]) -> Tensor:
        self._calls += 1
        # A phase's last step may have fewer episodes than the capture.
        is_short = self._captured is not None and len(episodes) != len(self._captured[1])
        if self._calls <= WARM_UP or is_short:
            return self._run_eagerly(episodes)
        if self._captured is None:
            graph = torch.cuda.CUDAGraph()
            # Thread-local, because Ray's own threads go on while this one captures.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._captured = graph, episodes, self._work(episodes)
        graph, places, result = self._captured
        for place, episode in zip(places, episodes, strict=True):
            for old, new in zip(place, episode, strict=True):
                old.copy_(new)
        graph.replay()
        return result.clone()

    def _run_eagerly(self, episodes: Sequence[Batch]) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # run outside a capture
            result = self._work(episodes)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result.clone()

"""Replaying a step as a CUDA graph: one launch in place of hundreds."""

import warnings
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from .feed import Inputs

# Steps that cuDNN needs to choose its algorithms, and the optimiser to make its state.
WARM_UP = 3


class Replayer:
    """Calls `work`, or replays its capture. Every call is one real step, the warm-up included."""

    def __init__(self, work: Callable[[Sequence[Inputs]], Tensor]) -> None:
        self._work = work
        self._stream = torch.cuda.Stream()
        self._key: Hashable = None
        self._calls = 0
        self._captured: tuple[torch.cuda.CUDAGraph, Sequence[Inputs], Tensor] | None = None

    def __call__(self, episodes: Sequence[Inputs], key: Hashable) -> Tensor:
        """`key` is whatever the work depends on besides tensors. A new one is captured afresh."""
        if key != self._key:
            self._key, self._calls, self._captured = key, 0, None
        self._calls += 1
        if self._calls <= WARM_UP:
            return self._warm_up(episodes)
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

    def _warm_up(self, episodes: Sequence[Inputs]) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # it soon will be captured
            result = self._work(episodes)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result.clone()

"""Training batches: getting each episode to the device, and augmenting it there."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.augment import Augmentation
from ..data.episodes import Episodes
from ..data.pack import SplitRows
from ..data.sampling import Indices

# The share of a trial's GPU memory that a split may take. The rest is for activations.
RESIDENT_SHARE = 0.25
_UPLOAD_BYTES = 64 << 20
# Streamed episodes that may wait in pinned memory for the GPU to get to them.
_AHEAD = 32


class Batch(NamedTuple):
    """An episode's images, on the training device."""

    rows: Tensor  # pixels or stored features; their positions, if the split is on the device
    affines: Tensor  # each image's augmentation, as it was drawn
    classes: Tensor  # [n]: each image's class, as its place among the training classes


def fits_on(device: torch.device, size: int) -> bool:
    """Whether to keep `size` bytes on a GPU. A CPU reads the shards where they are mapped."""
    if device.type != "cuda":
        return False
    free, total = torch.cuda.mem_get_info(device.index)
    allowed = total * torch.cuda.get_per_process_memory_fraction(device.index)
    return size <= RESIDENT_SHARE * min(free, allowed)


class BatchLoader:
    """A source of batches. It keeps the split on the device if it fits, or sends each batch."""

    def __init__(
        self,
        rows: Callable[[], SplitRows],
        class_sizes: Sequence[int],
        episodes: Episodes,
        augmentation: Augmentation,
        seed: int,
        device: torch.device,
    ) -> None:
        self._rows, self.class_sizes, self.episodes = rows, class_sizes, episodes
        self._augmentation, self._seed, self._device = augmentation, seed, device
        self._classes = np.repeat(np.arange(len(class_sizes)), class_sizes)
        self._sent: deque[torch.cuda.Event] = deque()

    @cached_property
    def rows(self) -> SplitRows:
        """The split's rows, loaded late because an earlier phase may change the features."""
        return self._rows()

    @cached_property
    def resident(self) -> Tensor | None:
        fits = fits_on(self._device, self.rows.nbytes)
        return _uploaded(self.rows, self._device) if fits else None

    def load(self, episode: int) -> Batch:
        """Draw an episode on the host, and send it to the device. Its shapes never change."""
        return self.load_rows(self.episodes[episode], np.random.default_rng([self._seed, episode]))

    def load_rows(self, positions: Indices, random: np.random.Generator) -> Batch:
        """Draw the augmentation of these images, and send them to the device."""
        affines = self._augmentation.draw(len(positions), random).astype(np.float32)
        streamed = self.resident is None
        rows = self.rows.take(positions) if streamed else positions.astype(np.int64)
        parts = (rows, affines, self._classes[positions])
        batch = Batch(*(self._send(torch.from_numpy(part)) for part in parts))
        if streamed and self._device.type == "cuda":
            self._limit_read_ahead()
        return batch

    def inputs(self, batch: Batch) -> Tensor:
        """Turn a batch into the network's input, or into a frozen encoder's stored output."""
        rows = batch.rows if self.resident is None else self.resident.index_select(0, batch.rows)
        if rows.is_floating_point():
            return rows.permute(0, 3, 1, 2)
        return self._augmentation.apply(rows, batch.affines)

    def _send(self, tensor: Tensor) -> Tensor:
        # A copy from memory that is not pinned may wait for the GPU.
        pinned = tensor.pin_memory() if self._device.type == "cuda" else tensor
        return pinned.to(self._device, non_blocking=True)

    def _limit_read_ahead(self) -> None:
        """Wait for the oldest copy only, which bounds pinned memory and keeps the GPU busy."""
        self._sent.append(torch.cuda.current_stream().record_event())
        if len(self._sent) > _AHEAD:
            self._sent.popleft().synchronize()


def _uploaded(images: SplitRows, device: torch.device) -> Tensor:
    count, first = len(images), torch.tensor(images.shards[0][0])
    pixels = first.new_empty(count, *first.shape, device=device)
    step = max(1, _UPLOAD_BYTES * count // images.nbytes)
    for start in range(0, count, step):
        positions = np.arange(start, min(start + step, count), dtype=np.int32)
        pixels[start : start + step].copy_(torch.from_numpy(images.take(positions)))
    return pixels

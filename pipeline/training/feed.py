"""Getting training episodes to the device, and augmenting them there."""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from ...models.preprocessing import Preprocessing
from ..data.augment import draw_affines, training_view
from ..data.episodes import Episodes
from ..data.pack import SplitRows
from .config import Recipe

# An episode's images, as pixels or as positions on the device, and each one's affine map.
Inputs = tuple[Tensor, Tensor]

# Of a trial's GPU memory. The rest is for activations.
_RESIDENT_SHARE = 0.25
_UPLOAD_BYTES = 64 << 20
# Streamed episodes that may wait in pinned memory for the GPU to get to them.
_AHEAD = 32


def fits_on(device: torch.device, size: int) -> bool:
    """A CPU reads the shards where they are mapped, so that a node holds one copy."""
    if device.type != "cuda":
        return False
    free, total = torch.cuda.mem_get_info()
    allowed = total * torch.cuda.get_per_process_memory_fraction()
    return size <= _RESIDENT_SHARE * min(free, allowed)


class Feed:
    """The images stay on the device if they fit, and are otherwise sent with each episode."""

    def __init__(
        self,
        images: SplitRows,
        episodes: Episodes,
        preprocessing: Preprocessing,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        self._images, self._episodes, self._preprocessing = images, episodes, preprocessing
        self._recipe, self._device = recipe, device
        self.resident = _uploaded(images, device) if fits_on(device, images.nbytes) else None
        self._sent: deque[torch.cuda.Event] = deque()

    def load(self, episode: int) -> Inputs:
        """All of an episode's work on the host. What it returns has fixed shapes."""
        positions, recipe = self._episodes[episode], self._recipe
        random = np.random.default_rng([recipe.seed, episode])
        affines = draw_affines(len(positions), self._preprocessing, recipe.augment, random)
        streamed = self.resident is None
        rows = self._images.take(positions) if streamed else positions.astype(np.int64)
        inputs = self._send(torch.from_numpy(rows)), self._send(torch.from_numpy(affines))
        if streamed and self._device.type == "cuda":
            self._keep_pace()
        return inputs

    def images(self, inputs: Inputs) -> Tensor:
        """All of its work on the device: the network's input, or a frozen encoder's output."""
        rows, affines = inputs
        pixels = rows if self.resident is None else self.resident.index_select(0, rows)
        if pixels.is_floating_point():
            return pixels.permute(0, 3, 1, 2)
        return training_view(pixels, self._preprocessing, self._recipe.augment, affines)

    def _send(self, tensor: Tensor) -> Tensor:
        # A copy from memory that is not pinned may wait for the GPU.
        pinned = tensor.pin_memory() if self._device.type == "cuda" else tensor
        return pinned.to(self._device, non_blocking=True)

    def _keep_pace(self) -> None:
        """It waits only for a copy from long ago, so the GPU never runs out of work."""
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

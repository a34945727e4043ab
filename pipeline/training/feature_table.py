"""A row of features for each image, which may be more than the device's memory holds."""

import os
import tempfile
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from .batches import fits_on

_CPU_BYTES = 1 << 30


def has_room(device: torch.device, size: int) -> bool:
    return size <= _CPU_BYTES if device.type == "cpu" else fits_on(device, size)


class FeatureTable:
    """Features on the device if there is room, and else in a temporary file that is mapped."""

    def __init__(self, batches: Iterable[Tensor], count: int) -> None:
        filled = 0
        for batch in batches:
            if not filled:
                self._device, self._rows = batch.device, _empty_rows(batch, count)
            self._rows[filled : filled + len(batch)] = batch
            filled += len(batch)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        """Fetch rows by numbers that are on the CPU, without waiting for a GPU."""
        if isinstance(rows, Tensor):
            rows = rows.to(self._rows.device, non_blocking=True)
        return self._rows[rows].to(self._device)


def _empty_rows(batch: Tensor, count: int) -> Tensor:
    """Allocate `count` rows, laid out in memory as the batch's are, which heads read quickest."""
    row = torch.empty_like(batch[0], device="cpu")
    shape, strides = (count, *row.shape), (row.numel(), *row.stride())
    if has_room(batch.device, count * row.nbytes):
        return batch.new_empty_strided(shape, strides)
    with tempfile.TemporaryFile() as file:
        # Claimed now, because a mapped write to a full disk would kill the process.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, count * row.nbytes)
        mapped = np.memmap(file, np.uint8, "w+", shape=count * row.nbytes)
    return torch.from_numpy(mapped).view(row.dtype).as_strided(shape, strides)

"""From stored pixels to a network's input. It travels with the weights."""

from typing import Literal

import torch
from pydantic import BaseModel
from torch import Tensor
from torch.nn import functional as F

from .kernels.operations import run_resample, supports_resample

View = Literal["crop", "resize"]

_BATCH_PIXELS = 64 * 84 * 84


class Preprocessing(BaseModel, frozen=True):
    """How images are prepared. They are squashed to `stored_size`, and the network sees `size`."""

    size: int
    stored_size: int
    view: View
    crop: bool  # whether the images were first cut to their bounding boxes

    @property
    def batch_size(self) -> int:
        """The number of images to encode at once, outside training."""
        return max(1, _BATCH_PIXELS // self.size**2)

    def evaluation_view(self, pixels: Tensor) -> Tensor:
        """Crop or resize uint8 [n, stored, stored, 3] to float [n, 3, size, size] in [−1, 1]."""
        if self.view == "resize":
            identity = torch.eye(2, 3, device=pixels.device)
            return self.resample(pixels, identity.expand(pixels.shape[0], 2, 3))
        start = (self.stored_size - self.size) // 2
        window = slice(start, start + self.size)
        return _scaled(pixels[:, window, window].permute(0, 3, 1, 2).float())

    def resample(self, pixels: Tensor, affines: Tensor) -> Tensor:
        """Convert pixels as `evaluation_view` does, each through its own affine map [n, 2, 3]."""
        if supports_resample(pixels, affines):
            return run_resample(pixels, affines, self.size)
        shape = [pixels.shape[0], 3, self.size, self.size]  # `len` would fix a trace's batch size
        grid = F.affine_grid(affines, shape, align_corners=False)
        images = pixels.permute(0, 3, 1, 2).float()
        return _scaled(F.grid_sample(images, grid, padding_mode="reflection", align_corners=False))


def _scaled(images: Tensor) -> Tensor:
    return images.div_(127.5).sub_(1)

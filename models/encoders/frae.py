"""NDPNet's feature re-abstraction embedding (FRaE)."""

from contextlib import nullcontext
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .conv import CHANNELS, Block, conv64f

Merge = Literal["sum", "concat", "concat_all"]

_MAPS_AFTER: dict[Merge, int] = {"sum": 1, "concat": 2, "concat_all": 4}


class FRaE(nn.Module):
    """Conv-64F, with its deep maps upsampled and merged into its first: 64×21×21 at 84 px.

    `concat` joins the deep maps' sum to the first by channel, and `concat_all` joins all four.
    """

    def __init__(self, norm: bool = True, merge: Merge = "sum") -> None:
        super().__init__()
        self.merge = merge
        self.blocks = conv64f()
        merged = CHANNELS * _MAPS_AFTER[merge]
        self.smooth = (
            Block(merged, pool=True, leaky=True)
            if norm
            else nn.Sequential(nn.Conv2d(merged, CHANNELS, 3, padding=1), nn.MaxPool2d(2))
        )

    def forward(self, images: Tensor) -> Tensor:
        first = self.blocks[0](images)
        second = self.blocks[1](first)
        third = self.blocks[2](second)
        fourth = self.blocks[3](third)
        if self.merge == "concat_all":
            deep = torch.cat([second, third, fourth], 1)
        else:
            deep = second + third + fourth
        # To the first map's own size, which is odd for some image sizes.
        # On a GPU, autocast would widen these, the largest maps, to float32.
        with torch.autocast("cuda", enabled=False) if deep.is_cuda else nullcontext():
            deep = F.interpolate(deep, size=first.shape[-2:], mode="bilinear")
        return self.smooth(first + deep if self.merge == "sum" else torch.cat([first, deep], 1))

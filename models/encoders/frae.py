"""NDPNet's feature re-abstraction embedding (FRaE)."""

from torch import Tensor, nn
from torch.nn import functional as F

from .conv import CHANNELS, block, conv64f


class FRaE(nn.Module):
    """Conv-64F, with its deep maps upsampled and merged into its first: 64×21×21 at 84 px."""

    def __init__(self, norm: bool = True) -> None:
        super().__init__()
        self.blocks = conv64f()
        self.smooth = (
            block(CHANNELS, pool=True, leaky=True)
            if norm
            else nn.Sequential(nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1), nn.MaxPool2d(2))
        )

    def forward(self, images: Tensor) -> Tensor:
        first = self.blocks[0](images)
        second = self.blocks[1](first)
        third = self.blocks[2](second)
        fourth = self.blocks[3](third)
        # To the first map's own size, which is odd for some image sizes.
        deep = F.interpolate(second + third + fourth, size=first.shape[-2:], mode="bilinear")
        return self.smooth(first + deep)

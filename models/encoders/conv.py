"""The four-block convolutional encoders."""

import torch
from torch import Tensor, nn

from ..kernels.block import run_block, supports_block

CHANNELS = 64
_SLOPE = 0.2


class Block(nn.Sequential):
    """3×3 convolution, batch norm, activation and, optionally, 2×2 max pooling.

    Pooling commutes with a rising activation, so it goes first and quarters that work.
    """

    def __init__(
        self, inputs: int, *, pool: bool, leaky: bool, padding: int = 1, bias: bool = False
    ) -> None:
        super().__init__(
            nn.Conv2d(inputs, CHANNELS, 3, padding=padding, bias=bias),
            nn.BatchNorm2d(CHANNELS),
            nn.MaxPool2d(2) if pool else nn.Identity(),
            nn.LeakyReLU(_SLOPE, inplace=True) if leaky else nn.ReLU(inplace=True),
        )
        self._as_built = _outline(self)

    def forward(self, input: Tensor) -> Tensor:
        # The kernel knows only the layers above, and calls no hook. A compiler has its own.
        if not torch.compiler.is_compiling() and _outline(self) == self._as_built:
            convolution, norm, pooling, activation = self
            assert isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            pool = isinstance(pooling, nn.MaxPool2d)
            if supports_block(input, convolution, norm, pool):
                slope = activation.negative_slope if isinstance(activation, nn.LeakyReLU) else 0.0
                return run_block(input, convolution, norm, pool, slope)
        return super().forward(input)


def _outline(block: Block) -> list[object]:
    """List what changes if a user's method replaces, adjusts or hooks one of a block's layers."""
    return [
        (type(layer), layer.extra_repr(), bool(layer._forward_hooks or layer._forward_pre_hooks))
        for layer in block
    ]


def conv64() -> nn.Sequential:
    """Build LRPABN's encoder, which is RelationNet's. It gives 64×19×19 at 84 px."""
    return nn.Sequential(
        Block(3, pool=True, leaky=False, padding=0, bias=True),
        Block(CHANNELS, pool=True, leaky=False, padding=0, bias=True),
        Block(CHANNELS, pool=False, leaky=False, bias=True),
        Block(CHANNELS, pool=False, leaky=False, bias=True),
    )


def conv4() -> nn.Sequential:
    """Build ProtoNet's and FRN's Conv-4, which pools after every block: 64×5×5 at 84 px."""
    return nn.Sequential(*(Block(inputs, pool=True, leaky=False) for inputs in (3, 64, 64, 64)))


def conv4_fine() -> nn.Sequential:
    """Build Conv-4 without its last pooling. It gives 64×10×10 at 84 px."""
    return nn.Sequential(*(Block(CHANNELS if n else 3, pool=n < 3, leaky=False) for n in range(4)))


def conv64f() -> nn.Sequential:
    """Build the Conv-64F of DN4 and its successors. It gives 64×21×21 at 84 px."""
    return nn.Sequential(
        Block(3, pool=True, leaky=True),
        Block(CHANNELS, pool=True, leaky=True),
        Block(CHANNELS, pool=False, leaky=True),
        Block(CHANNELS, pool=False, leaky=True),
    )

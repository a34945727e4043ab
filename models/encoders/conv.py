"""The four-block convolutional encoders."""

from torch import nn

CHANNELS = 64


def block(
    inputs: int, *, pool: bool, leaky: bool, padding: int = 1, bias: bool = False
) -> nn.Sequential:
    """3×3 convolution, batch norm, activation and, optionally, 2×2 max pooling.

    Pooling commutes with a rising activation, so it goes first and quarters that work.
    """
    return nn.Sequential(
        nn.Conv2d(inputs, CHANNELS, 3, padding=padding, bias=bias),
        nn.BatchNorm2d(CHANNELS),
        nn.MaxPool2d(2) if pool else nn.Identity(),
        nn.LeakyReLU(0.2, inplace=True) if leaky else nn.ReLU(inplace=True),
    )


def conv64() -> nn.Sequential:
    """LRPABN's encoder, which is RelationNet's: 64×19×19 at 84 px."""
    return nn.Sequential(
        block(3, pool=True, leaky=False, padding=0, bias=True),
        block(CHANNELS, pool=True, leaky=False, padding=0, bias=True),
        block(CHANNELS, pool=False, leaky=False, bias=True),
        block(CHANNELS, pool=False, leaky=False, bias=True),
    )


def conv4() -> nn.Sequential:
    """Conv-4, of ProtoNet and FRN, which pools after every block: 64×5×5 at 84 px."""
    return nn.Sequential(*(block(inputs, pool=True, leaky=False) for inputs in (3, 64, 64, 64)))


def conv64f() -> nn.Sequential:
    """Conv-64F, of DN4 and its successors: 64×21×21 at 84 px."""
    return nn.Sequential(
        block(3, pool=True, leaky=True),
        block(CHANNELS, pool=True, leaky=True),
        block(CHANNELS, pool=False, leaky=True),
        block(CHANNELS, pool=False, leaky=True),
    )

"""ResNet-12, the usual larger encoder of few-shot work."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

_WIDTHS = (3, 64, 160, 320, 640)
_SLOPE = 0.1


def _normed(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Stage(nn.Module):
    """Three 3×3 convolutions beside a 1×1 shortcut, then 2×2 max pooling."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _normed(inputs, outputs, 3),
            nn.LeakyReLU(_SLOPE, inplace=True),
            _normed(outputs, outputs, 3),
            nn.LeakyReLU(_SLOPE, inplace=True),
            _normed(outputs, outputs, 3),
        )
        self.shortcut = _normed(inputs, outputs, 1)

    def forward(self, maps: Tensor) -> Tensor:
        return F.leaky_relu(F.max_pool2d(self.body(maps) + self.shortcut(maps), 2), _SLOPE)


def resnet12() -> nn.Sequential:
    """Build ResNet-12. It gives 640×5×5 at 84 px."""
    return nn.Sequential(*(_Stage(inputs, outputs) for inputs, outputs in pairwise(_WIDTHS)))

"""The built-in encoders, by name. Each maps images [n, 3, size, size] to feature maps."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import AfterValidator
from torch import Tensor, nn
from torch.nn import functional as F

from .kernels.block import run_block, supports_block
from .pretrained.names import CONFIG, is_pretrained, pretrained_name

CHANNELS = 64
_SLOPE = 0.2


Merge = Literal["sum", "concat", "concat_all"]

_MAPS_AFTER: dict[Merge, int] = {"sum": 1, "concat": 2, "concat_all": 4}

_WIDTHS = (3, 64, 160, 320, 640)
_RESNET_SLOPE = 0.1
# As in MetaOptNet (Lee et al., 2019): the share that is dropped, and the batches until it is full.
_DROP_RATE, _DROP_RAMP, _DROP_BLOCK = 0.1, 40_000, 5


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


def _normed(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def drop_blocks(maps: Tensor, rate: Tensor) -> Tensor:
    """Zero random squares that cover about `rate` of each channel (Ghiasi et al., 2018)."""
    count, channels, height, width = maps.shape
    side = min(_DROP_BLOCK, height, width)
    rows, columns = height - side + 1, width - side + 1
    chance = rate * height * width / (side**2 * rows * columns)
    corners = torch.rand(count, channels, rows, columns, device=maps.device) < chance
    kept = 1 - F.max_pool2d(F.pad(corners.float(), [side - 1] * 4), side, stride=1)
    return maps * (kept / kept.mean().clamp_min(1e-6)).to(maps.dtype)


class _Stage(nn.Module):
    """Three 3×3 convolutions beside a 1×1 shortcut, 2×2 max pooling, and dropout or DropBlock."""

    def __init__(self, inputs: int, outputs: int, rate: float, drops_blocks: bool) -> None:
        super().__init__()
        self.rate, self.drops_blocks = rate, drops_blocks
        self.body = nn.Sequential(
            _normed(inputs, outputs, 3),
            nn.LeakyReLU(_RESNET_SLOPE, inplace=True),
            _normed(outputs, outputs, 3),
            nn.LeakyReLU(_RESNET_SLOPE, inplace=True),
            _normed(outputs, outputs, 3),
        )
        self.shortcut = _normed(inputs, outputs, 1)

    def extra_repr(self) -> str:
        return f"rate={self.rate}"

    def forward(self, maps: Tensor) -> Tensor:
        maps = F.leaky_relu(F.max_pool2d(self.body(maps) + self.shortcut(maps), 2), _RESNET_SLOPE)
        if not (self.training and self.drops_blocks):
            return F.dropout(maps, self.rate, self.training)
        # Batch norm counts the batches already, and a checkpoint keeps its count.
        batches = self.shortcut.get_buffer("1.num_batches_tracked")
        return drop_blocks(maps, self.rate * (batches / _DROP_RAMP).clamp_max(1))


def resnet12() -> nn.Sequential:
    """Build ResNet-12, with DropBlock in its last two stages. It gives 640×5×5 at 84 px."""
    stages = enumerate(pairwise(_WIDTHS))
    return nn.Sequential(*(_Stage(*widths, _DROP_RATE, place >= 2) for place, widths in stages))


def resnet12_plain() -> nn.Sequential:
    """Build ResNet-12 with nothing dropped, as FRN's code has it."""
    return nn.Sequential(*(_Stage(*widths, 0, False) for widths in pairwise(_WIDTHS)))


def alexnet() -> nn.Module:
    """Build an untrained AlexNet to its last ReLU: 256×13×13 at 224 px, and 256×27×27 at 448."""
    from torchvision.models import AlexNet  # slow to import, and nothing else needs it

    layers = AlexNet(num_classes=1).features[:-1]
    # With no batch norm, PyTorch's default start would shrink the signal at every layer.
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layers


ENCODERS: dict[str, Callable[[], nn.Module]] = {
    "conv4": conv4,
    "conv4_fine": conv4_fine,
    "conv64": conv64,
    "conv64f": conv64f,
    "frae": FRaE,
    "resnet12": resnet12,
    "resnet12_plain": resnet12_plain,
    "alexnet": alexnet,
}


def build_encoder(name: str) -> nn.Module:
    if not is_pretrained(name):
        return ENCODERS[name]()
    from .pretrained.encoder import PretrainedEncoder  # late, so that other exports can lack it

    return PretrainedEncoder(name)


def _known(name: str) -> str:
    if (word := name.lower().replace("-", "_")) in ENCODERS:
        return word
    if pretrained := pretrained_name(name):
        return pretrained
    raise ValueError(
        f"it must be one of {', '.join(ENCODERS)}, or a pretrained one: timm:NAME, hf:NAME, or a "
        f"folder with a {CONFIG}"
    )


EncoderName = Annotated[str, AfterValidator(_known)]

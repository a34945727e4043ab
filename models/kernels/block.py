"""An encoder's block in the kernels: convolution, batch norm, pooling and activation.

Maps here are [n, h, w, channels].
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from .library import CHANNELS, kernels_support, run, zeros_for_parts

_COLOURS = 3

# Winograd's transform of a filter along one axis, and then along both: [36, 9].
_AXIS = torch.tensor(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], dtype=torch.float64
)
_TRANSFORM = (torch.kron(_AXIS, _AXIS) / 24**2).float()


def supports_block(maps: Tensor, convolution: nn.Conv2d, norm: nn.BatchNorm2d, pool: bool) -> bool:
    """Whether the kernel can run this block. PyTorch runs the rest, and raises on bad input."""
    inputs = convolution.in_channels
    return (
        maps.ndim == 4
        and _is_plain(convolution, norm)
        and (maps.shape[1], convolution.out_channels) == (inputs, CHANNELS)
        and (inputs == CHANNELS or (inputs == _COLOURS and pool and not maps.requires_grad))
        and len(maps) > 0
        and min(maps.shape[2:]) >= 4
        and (norm.training or not torch.is_grad_enabled())
        and kernels_support(maps, convolution.weight, norm.weight)
    )


def _is_plain(convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> bool:
    """Whether the layers are as the kernel expects. A user's method may have changed them."""
    layout = convolution.kernel_size, convolution.stride, convolution.dilation, convolution.groups
    return (
        layout == ((3, 3), (1, 1), (1, 1), 1)
        and convolution.padding in ((0, 0), (1, 1))
        and convolution.padding_mode == "zeros"
        and norm.affine
        and norm.track_running_stats
        and norm.running_mean is not None
        and norm.momentum is not None
    )


def run_block(
    maps: Tensor, convolution: nn.Conv2d, norm: nn.BatchNorm2d, pool: bool, slope: float
) -> Tensor:
    """Run a block in the kernel. Its input and output are PyTorch's [n, channels, h, w]."""
    weights = (convolution.weight, convolution.bias, norm.weight, norm.bias)
    last = maps.permute(0, 2, 3, 1).contiguous()
    return _Block.apply(last, *weights, norm, convolution.padding[0], pool, slope)


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        maps: Tensor,
        weight: Tensor,
        offset: Tensor | None,
        gain: Tensor,
        bias: Tensor,
        norm: nn.BatchNorm2d,
        padding: int,
        pool: bool,
        slope: float,
    ) -> Tensor:
        count, height, width = len(maps), *(side + 2 * padding - 2 for side in maps.shape[1:3])
        if maps.shape[3] == _COLOURS:
            source = F.pad(maps, (0, 0, *[padding] * 4))
            filters = weight.permute(2, 3, 1, 0).contiguous()
        else:
            source, filters = _convolve(maps, weight, padding), None
        winners = maps.new_empty(count, height // 2, width // 2, CHANNELS) if pool else source
        moments = zeros_for_parts(2, CHANNELS, dtype=torch.float64) if norm.training else None
        sizes = (count, height, width)
        run("summarise", source, filters, gain, moments, winners if pool else None, *sizes)
        mean, variance = _statistics(norm, offset, moments, count * height * width)
        spread = torch.rsqrt(variance + norm.eps)
        rows = torch.stack([mean, gain * spread, bias])
        # Channels-last and not a view, so that a later layer may change it in place.
        out = torch.empty_like(winners.permute(0, 3, 1, 2))
        run("activate", winners, rows, slope, out.permute(0, 2, 3, 1), winners.shape[:3].numel())
        ctx.save_for_backward(maps, weight, source, filters, winners, rows, spread)
        ctx.layout = (sizes, padding, pool, slope)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight, source, filters, winners, rows, spread = ctx.saved_tensors
        sizes, padding, pool, slope = ctx.layout
        grad = grads[0].permute(0, 2, 3, 1).contiguous()
        sums = zeros_for_parts(2, CHANNELS, dtype=torch.float64)
        run("gradient_sums", winners, grad, rows, slope, sums, winners.shape[:3].numel())
        bias_grad, weighted = sums.sum(0).float()
        through = torch.stack([bias_grad, weighted * spread**2]) * -rows[1]
        through /= sizes[0] * sizes[1] * sizes[2]
        out = torch.empty_like(source) if filters is None else zeros_for_parts(*filters.shape)
        run("spread", source, filters, grad, rows, slope, through, out, *sizes, pool)
        maps_grad = None
        if filters is not None:
            weight_grad = out.sum(0).permute(3, 2, 0, 1)
        else:
            weight_grad = _weight_gradient(maps, out, padding)
            if ctx.needs_input_grad[0]:
                maps_grad = _convolve(out, weight.transpose(0, 1).flip(2, 3), 2 - padding)
        # Batch norm subtracts the convolution's bias again.
        offset_grad = torch.zeros_like(bias_grad) if ctx.needs_input_grad[2] else None
        return maps_grad, weight_grad, offset_grad, weighted * spread, bias_grad, *[None] * 4


def _statistics(
    norm: nn.BatchNorm2d, offset: Tensor | None, moments: Tensor | None, count: int
) -> tuple[Tensor, Tensor]:
    """Return the mean and variance of the convolution without its bias.

    In training they are the batch's, and update the norm's running statistics.
    """
    assert norm.running_mean is not None and norm.running_var is not None
    added = 0 if offset is None else offset
    if moments is None:
        return norm.running_mean - added, norm.running_var
    assert norm.momentum is not None and norm.num_batches_tracked is not None
    mean, square = moments.sum(0) / count
    mean, variance = mean.float(), (square - mean**2).clamp_min(0).float()
    norm.running_mean.lerp_(mean + added, norm.momentum)
    norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
    norm.num_batches_tracked += 1
    return mean, variance


def _convolve(maps: Tensor, weight: Tensor, padding: int) -> Tensor:
    count, height, width, _ = maps.shape
    out = maps.new_empty(count, height + 2 * padding - 2, width + 2 * padding - 2, CHANNELS)
    filters = _TRANSFORM @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    run("convolve", maps, filters, out, count, height, width, padding)
    return out


def _weight_gradient(maps: Tensor, grad: Tensor, padding: int) -> Tensor:
    sums = zeros_for_parts(len(_TRANSFORM), CHANNELS * CHANNELS)
    run("filter_gradient", maps, grad, sums, *maps.shape[:3], padding)
    return (_TRANSFORM.T @ sums.sum(0)).view(3, 3, CHANNELS, CHANNELS).permute(3, 2, 0, 1)

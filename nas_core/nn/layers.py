"""The torch module for each operation.

Attribute names are part of the stored tensor names, and their order is the parameter order.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, assert_never, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_core.networks import operations as ops
from nas_core.nn.convolutions import build_convolution
from nas_core.nn.norms import NORM_EPSILON, BatchNorm, GroupNorm

MAX_CHANNELS_TO_SHUFFLE_BY_CONV = 64
"""Up to this many, a CPU shuffles channels faster by a 1×1 convolution than by copying."""


class InputNormalization(nn.Module):
    """Subtracts the per-channel mean from the pixels, and divides by the standard deviation."""

    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.full((3, 1, 1), 128.0))
        self.register_buffer("deviation", torch.full((3, 1, 1), 64.0))

    def fit(self, pixels: Tensor) -> None:
        """Set the statistics from a batch of images."""
        self.mean.copy_(pixels.mean((0, 2, 3)).view(3, 1, 1))
        # One standard deviation for all channels, so that a nearly constant one is not amplified.
        self.deviation.fill_((pixels - self.mean).std().clamp(min=1))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean).div_(self.deviation)


class Whiten(nn.Module):
    """A frozen convolution that whitens image patches, then ReLU."""

    def __init__(self, operation: ops.Whiten, inputs: Sequence[ops.Shape]) -> None:
        super().__init__()
        channels = operation.infer_shape(inputs).channels
        self.conv = nn.Conv2d(
            inputs[0].channels, channels, operation.kernel, operation.stride, bias=False
        )
        self.conv.requires_grad_(False)

    def fit(self, images: Tensor) -> None:
        """Set the filters to the principal components of the patches of normalized images."""
        weight = self.conv.weight
        kernel = self.conv.kernel_size
        patches = F.unfold(images, kernel, stride=kernel).transpose(1, 2).flatten(0, 1)
        variances, components = torch.linalg.eigh(patches.cpu().double().T.cov())
        # A component without variance, such as colour in grayscale images, gets zero gain: it
        # would only amplify outliers.
        gains = (variances > 1e-8) / (variances + 5e-4).sqrt()
        filters = (components * gains).T[-len(weight) // 2 :]
        weight.copy_(torch.cat([filters, -filters]).reshape(weight.shape))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.conv(x), inplace=True)


class ConvBnRelu(nn.Module):
    """3×3 convolution, optional max pooling, batch norm and ReLU."""

    def __init__(self, operation: ops.ConvBnRelu, inputs: Sequence[ops.Shape]) -> None:
        super().__init__()
        self.pool = operation.pool
        self.conv = nn.Conv2d(
            inputs[0].channels, operation.channels, 3, operation.stride, padding=1, bias=False
        )
        self.norm = BatchNorm(operation.channels)
        nn.init.kaiming_normal_(self.conv.weight, nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_after_conv(self.conv(x))

    def forward_after_conv(self, x: Tensor) -> Tensor:
        """Finish the layer, given the output of `conv` or its part of a merged convolution."""
        return F.relu(self.norm(F.max_pool2d(x, 2) if self.pool else x), inplace=True)


class DropBlock(nn.Module):
    """DropBlock regularization."""

    def __init__(self, operation: ops.DropBlock) -> None:
        super().__init__()
        self.block_size = operation.size
        self.keep_probability = operation.keep

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        batch_size, _, height, width = x.shape
        size = min(self.block_size, height, width)
        corner_rows = height - size + 1
        corner_columns = width - size + 1
        dropped_area = (1 - self.keep_probability) * height * width
        corner_probability = dropped_area / (size**2 * corner_rows * corner_columns)
        # One mask for all channels, as in DropBlock's reference code.
        noise = torch.rand(batch_size, 1, corner_rows, corner_columns, device=x.device)
        corners = (noise < corner_probability).float()
        keep_mask = 1 - F.max_pool2d(F.pad(corners, (size - 1,) * 4), size, stride=1)
        return x * (keep_mask * keep_mask.numel() / keep_mask.sum().clamp(min=1)).to(x.dtype)


class Add(nn.Module):
    """An elementwise sum, optionally with a learned gate on the second input."""

    def __init__(self, operation: ops.Add) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(())) if operation.gated else None

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        return sum(others, x) if self.gate is None else x + self.gate * others[0]


class Concat(nn.Module):
    """Concatenation along the channel axis."""

    def forward(self, *parts: Tensor) -> Tensor:
        if not parts[0].is_cpu:
            return torch.cat(parts, dim=1)
        concatenated: Tensor = _ConcatWithContiguousGradients.apply(*parts)
        return concatenated


class _ConcatWithContiguousGradients(torch.autograd.Function):
    """The gradients of `torch.cat` are strided, which makes a CPU's batch norm 4 times as slow."""

    @staticmethod
    def forward(context: Any, *parts: Tensor) -> Tensor:
        context.channel_counts = [part.shape[1] for part in parts]
        return torch.cat(parts, dim=1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        slices = gradients[0].split(context.channel_counts, dim=1)
        return tuple(part.contiguous(memory_format=torch.channels_last) for part in slices)


class Linear(nn.Linear):
    """A linear head on [N, C, 1, 1] features."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1))


class PixelLinear(nn.Linear):
    """A linear head that is applied to every pixel."""

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(input, self.weight[:, :, None, None], self.bias)


class Conv(nn.Module):
    """A convolution without norm or activation."""

    def __init__(self, operation: ops.Conv, inputs: Sequence[ops.Shape]) -> None:
        super().__init__()
        self.conv = build_convolution(operation, inputs[0].channels)
        self._strided_depthwise = operation.stride == 2 and operation.groups == operation.channels

    def forward(self, x: Tensor) -> Tensor:
        if self._strided_depthwise and x.is_cpu and x.dtype == torch.bfloat16:
            with torch.autocast("cpu", enabled=False):  # About eight times as fast in float32.
                return cast(Tensor, self.conv(x.float())).to(x.dtype)
        return cast(Tensor, self.conv(x))

    def forward_after_conv(self, x: Tensor) -> Tensor:
        """Finish the layer, given its part of a merged convolution's output."""
        return x


class SqueezeExcite(nn.Module):
    """Squeeze-and-excitation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_units = ops.SqueezeExcite.count_hidden_units(channels)
        self.squeeze = nn.Linear(channels, hidden_units)
        self.expand = nn.Linear(hidden_units, channels)
        # There are few hidden units, and a ReLU unit that starts negative would never recover.
        nn.init.ones_(self.squeeze.bias)

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1)  # So that the mean's gradient is channels-last too.
        gates: Tensor = self.expand(F.relu(self.squeeze(pixels.mean((1, 2))))).sigmoid()
        return (pixels * gates[:, None, None]).permute(0, 3, 1, 2)


class AveragePool(nn.AvgPool2d):
    """3×3 average pooling at stride 1. A CPU runs it as a convolution, several times as fast."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu:
            return super().forward(input)
        channels = input.shape[1]
        box_filter = input.new_ones(channels, 1, 3, 3)
        sums = F.conv2d(input, box_filter, padding=1, groups=channels)
        counts = F.conv2d(torch.ones_like(input[:1]), box_filter, padding=1, groups=channels)
        return sums.mul_(counts.reciprocal_())


class DropPath(nn.Module):
    """Stochastic depth per image."""

    rate: Tensor | float | None = None
    """The drop probability, which the training loop sets."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate is None:
            return x
        return x * x.new_empty(len(x), 1, 1, 1).bernoulli_(1 - self.rate).div_(1 - self.rate)


class Lambda(nn.Module):
    """Wraps a stateless function as a module."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def _shift_pixels(x: Tensor) -> Tensor:
    return F.pad(x, (-1, 1, -1, 1))


def _make_zeros(stride: int, x: Tensor) -> Tensor:
    return x.new_zeros(()).expand_as(x[:, :, ::stride, ::stride])


def _slice_channels(start: int, stop: int, x: Tensor) -> Tensor:
    return x[:, start:stop].contiguous(memory_format=torch.channels_last)


def _shuffle_channels(groups: int, x: Tensor) -> Tensor:
    channels = x.shape[1]
    if x.is_cpu and channels <= MAX_CHANNELS_TO_SHUFFLE_BY_CONV:
        permutation = torch.eye(channels, dtype=x.dtype).unflatten(0, (groups, -1)).transpose(0, 1)
        return F.conv2d(x, permutation.reshape(channels, channels, 1, 1))
    # Through the channels-last view, so that the result is channels-last on every device.
    grouped = torch.unflatten(x.permute(0, 2, 3, 1), 3, (groups, -1))
    return grouped.mT.flatten(3).permute(0, 3, 1, 2)


def _build_pool(operation: ops.Pool) -> nn.Module:
    geometry = operation.kernel, operation.stride, (operation.kernel - 1) // 2
    ceil_mode = operation.kernel == 2
    if operation.reduce == "max":
        return nn.MaxPool2d(*geometry, ceil_mode=ceil_mode)
    pool_class = AveragePool if operation.stride == 1 else nn.AvgPool2d
    return pool_class(*geometry, ceil_mode=ceil_mode, count_include_pad=False)


def _build_norm(operation: ops.Norm, channels: int) -> nn.Module:
    if operation.groups:
        return GroupNorm(operation.groups, channels, NORM_EPSILON, operation.affine)
    return BatchNorm(channels, operation.affine)


def build_layer(operation: ops.Operation, inputs: Sequence[ops.Shape]) -> nn.Module:
    """Return a newly initialized module for `operation`, given the shapes of its inputs."""
    match operation:
        case ops.Image():
            return InputNormalization()
        case ops.Whiten():
            return Whiten(operation, inputs)
        case ops.ConvBnRelu():
            return ConvBnRelu(operation, inputs)
        case ops.MaxPool():
            return nn.MaxPool2d(2)
        case ops.DropBlock():
            return DropBlock(operation)
        case ops.Add():
            return Add(operation)
        case ops.Concat():
            return Concat()
        case ops.GlobalPool(reduce=reduce):
            return nn.AdaptiveMaxPool2d(1) if reduce == "max" else nn.AdaptiveAvgPool2d(1)
        case ops.Linear():
            head_class = PixelLinear if operation.per_pixel else Linear
            return head_class(inputs[0].channels, operation.classes)
        case ops.Conv():
            return Conv(operation, inputs)
        case ops.Norm():
            return _build_norm(operation, inputs[0].channels)
        case ops.Relu():
            return nn.ReLU()
        case ops.Pool():
            return _build_pool(operation)
        case ops.SqueezeExcite():
            return SqueezeExcite(inputs[0].channels)
        case ops.Shuffle():
            return Lambda(partial(_shuffle_channels, operation.groups))
        case ops.Shift():
            return Lambda(_shift_pixels)
        case ops.Upsample():
            return nn.Upsample(scale_factor=2)
        case ops.ChannelSlice():
            return Lambda(partial(_slice_channels, operation.start, operation.stop))
        case ops.Zero():
            return Lambda(partial(_make_zeros, operation.stride))
        case ops.DropPath():
            return DropPath()
        case ops.Mixed():
            return nn.Identity()  # `Network` computes the weighted sum itself.
        case _:
            assert_never(operation)

"""Convolutions that are equivalent to torch's, but avoid its slow or faulty CPU kernels."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_core.networks.operations import Conv

MAX_FAST_KERNEL_WIDTH = 3
"""For a wider or dilated depthwise kernel, oneDNN's weight gradient takes ten times as long."""


def build_convolution(operation: Conv, input_channels: int) -> nn.Module:
    """Return the convolution module for `operation`."""
    arguments: dict[str, Any] = {
        "in_channels": input_channels,
        "out_channels": operation.channels,
        "kernel_size": operation.kernel,
        "stride": operation.stride,
        "padding": operation.padding,
        "dilation": operation.dilation,
        "groups": operation.groups,
        "bias": False,
    }
    if operation.transposed:
        return nn.ConvTranspose2d(output_padding=operation.stride - 1, **arguments)
    convolution = FastConv2d(**arguments)
    convolution.reads_even_pixels = operation.reads_even_pixels
    return convolution


class FastConv2d(nn.Conv2d):
    """`nn.Conv2d` with fast paths for strided and for depthwise convolutions."""

    reads_even_pixels: bool

    def forward(self, input: Tensor) -> Tensor:
        x = input
        kernel = self.kernel_size[0]
        stride = self.stride[0]
        dilation = self.dilation[0]
        if self.reads_even_pixels:
            # Subsampling first is faster. It also avoids oneDNN's strided 1×1 kernel, whose
            # backward pass corrupts the heap when it is given few channels in channels-last order
            # (seen with torch 2.13).
            x = F.avg_pool2d(x, 1, 2)  # Unlike a slice's, its gradient stays channels-last.
            stride = dilation = 1
        is_depthwise = self.groups == self.in_channels == self.out_channels and stride == 1
        if x.is_cpu and is_depthwise and dilation * (kernel - 1) >= MAX_FAST_KERNEL_WIDTH:
            return _run_depthwise(x, self.weight.to(x.dtype), None, dilation)
        padding = dilation * (kernel // 2)
        return F.conv2d(x, self.weight, None, stride, padding, dilation, self.groups)


def run_separable_convolution(x: Tensor, depthwise: nn.Conv2d, pointwise: nn.Conv2d) -> Tensor:
    """Run both at stride 1. The intermediate is cheap, so the backward pass recomputes it."""
    depthwise_weight = depthwise.weight.to(x.dtype)
    pointwise_weight = pointwise.weight.to(x.dtype)
    return _run_depthwise(x, depthwise_weight, pointwise_weight, depthwise.dilation[0])


class _DepthwiseFunction(torch.autograd.Function):
    """A depthwise convolution of stride 1, optionally followed by a pointwise one."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, depthwise: Tensor, pointwise: Tensor | None, dilation: int
    ) -> Tensor:
        context.save_for_backward(x, depthwise, pointwise)
        context.dilation = dilation
        y = _convolve_depthwise(x, depthwise, dilation)
        return y if pointwise is None else F.conv2d(y, pointwise)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, depthwise, pointwise = context.saved_tensors
        dilation = context.dilation
        gradient = gradients[0].to(depthwise.dtype).contiguous(memory_format=torch.channels_last)
        input_gradient = depthwise_gradient = pointwise_gradient = None
        if context.needs_input_grad[2]:
            pointwise_gradient = _compute_weight_gradient(
                gradient, _convolve_depthwise(x, depthwise, dilation), pointwise
            )
        if pointwise is not None:
            gradient = F.conv2d(gradient, pointwise.transpose(0, 1))
        if context.needs_input_grad[1]:
            radius = depthwise.shape[2] // 2
            depthwise_gradient = _compute_depthwise_gradient(gradient, x, radius, dilation)
        if context.needs_input_grad[0]:
            input_gradient = _convolve_depthwise(gradient, depthwise.flip(2, 3), dilation)
        return input_gradient, depthwise_gradient, pointwise_gradient, None


_run_depthwise: Callable[..., Tensor] = _DepthwiseFunction.apply


def _convolve_depthwise(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    padding = dilation * (weight.shape[2] // 2)
    return F.conv2d(x, weight, None, 1, padding, dilation, len(weight))


def _compute_depthwise_gradient(gradient: Tensor, x: Tensor, radius: int, dilation: int) -> Tensor:
    """Compute the gradient of a kernel with `radius` taps on each side, from kernels 3 taps wide.

    Folding d adjacent pixels into the channels is free in channels-last order, and makes pixels
    at distance d neighbours. The kernel rows between the dilated ones are computed and dropped.
    """
    channels = x.shape[1]
    kernel_height = 2 * radius * dilation + 1
    columns: list[Tensor] = []
    for distance in range(dilation, (radius + 1) * dilation, dilation):
        folded_gradient = _compute_weight_gradient(
            _fold_pixels(gradient, distance, kernel_height),
            _fold_pixels(x, distance, kernel_height),
            x.new_empty(distance * channels, 1, kernel_height, 3),
        )
        taps = folded_gradient[:, :, ::dilation].unflatten(0, (distance, channels)).sum(0)
        left, centre, right = taps.unbind(3)
        columns = [left, *(columns or [centre]), right]
    return torch.stack(columns, dim=3)


def _fold_pixels(x: Tensor, pixel_count: int, min_height: int) -> Tensor:
    """Fold each `pixel_count` adjacent pixels into the channels.

    The result is padded to the kernel's size at least, which oneDNN's fast kernel requires.
    """
    batch_size, channels, height, width = x.shape
    padded_height = max(height, min_height)
    folded_width = max(-(-width // pixel_count), MAX_FAST_KERNEL_WIDTH)
    padded_width = folded_width * pixel_count
    if (padded_height, padded_width) != (height, width):
        x = F.pad(x, (0, padded_width - width, 0, padded_height - height))
    folded_shape = (batch_size, padded_height, folded_width, pixel_count * channels)
    return x.permute(0, 2, 3, 1).reshape(folded_shape).permute(0, 3, 1, 2)


def _compute_weight_gradient(gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Compute it for a convolution of stride 1. The values of `weight` are not used."""
    weight_gradient: Tensor = torch.ops.aten.convolution_backward(
        gradient,
        x,
        weight,
        None,  # bias_sizes
        [1, 1],  # stride
        [side // 2 for side in weight.shape[2:]],  # padding
        [1, 1],  # dilation
        False,  # transposed
        [0, 0],  # output_padding
        x.shape[1] // weight.shape[1],  # groups
        [False, True, False],  # output_mask: only the weight's gradient
    )[1]
    return weight_gradient

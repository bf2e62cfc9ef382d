"""Norm layers that can fold a mixing weight into their scale, and are fast with few channels."""

import math
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

NORM_EPSILON = 1e-5
NORM_MOMENTUM = 0.2
"""Twice torch's default, so that running statistics converge in a candidate's short training."""
SIMD_CHANNELS = 16
FOLDED_CHANNEL_MULTIPLE = 32
MIN_ELEMENTS_TO_FOLD = 1 << 15


class BatchNorm(nn.BatchNorm2d):
    """`nn.BatchNorm2d` with an optional output factor, and a CPU fast path for few channels."""

    def __init__(self, channels: int, affine: bool = True) -> None:
        super().__init__(channels, NORM_EPSILON, NORM_MOMENTUM, affine)

    def forward(self, input: Tensor, factor: Tensor | None = None) -> Tensor:
        """Return the normalized input, multiplied by the scalar `factor`."""
        weight, bias = _scale_affine_parameters(self, self.num_features, factor)
        statistics = (self.running_mean, self.running_var)
        momentum = cast(float, self.momentum)
        if self.training and _choose_fold_size(input) > 1:
            return cast(Tensor, _FoldedBatchNorm.apply(input, weight, bias, *statistics, momentum))
        return F.batch_norm(input, *statistics, weight, bias, self.training, momentum, NORM_EPSILON)


class GroupNorm(nn.GroupNorm):
    """`nn.GroupNorm` with an optional output factor."""

    def forward(self, input: Tensor, factor: Tensor | None = None) -> Tensor:
        """Return the normalized input, multiplied by the scalar `factor`."""
        if factor is not None and not input.requires_grad:
            # torch 2.13's channels-last kernel crashes if only the weights require gradients.
            return factor * self.forward(input)
        weight, bias = _scale_affine_parameters(self, self.num_channels, factor)
        return F.group_norm(input, self.num_groups, weight, bias, NORM_EPSILON)


def _scale_affine_parameters(
    norm: BatchNorm | GroupNorm, channels: int, factor: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    if factor is None:
        return norm.weight, norm.bias
    if norm.affine:
        return factor * norm.weight, factor * norm.bias
    return factor.expand(channels).contiguous(), factor.new_zeros(channels)


def _choose_fold_size(x: Tensor) -> int:
    """Return how many pixels to fold into the channels, or 1 for none.

    The CPU kernels vectorize over a pixel's channels, and take up to twelve times as long unless
    those fill whole SIMD registers. The channels of several pixels together do.
    """
    channels = x.shape[1]
    if not x.is_cpu or channels % SIMD_CHANNELS == 0 or x.numel() < MIN_ELEMENTS_TO_FOLD:
        return 1
    fold_size = FOLDED_CHANNEL_MULTIPLE // math.gcd(channels, FOLDED_CHANNEL_MULTIPLE)
    return fold_size if x.numel() % (2 * fold_size * channels) == 0 else 1


class _FoldedBatchNorm(torch.autograd.Function):
    """Training-mode batch norm that runs torch's kernels on pixels folded into the channels."""

    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor,
        running_variance: Tensor,
        momentum: float,
    ) -> Tensor:
        fold_size = _choose_fold_size(x)
        pixel_count = x.numel() // x.shape[1]
        folded = _fold_pixels(x, fold_size)
        # Given running statistics, the kernel returns their dtype rather than the input's.
        unused_mean = running_mean.new_zeros(folded.shape[1])
        unused_variance = running_mean.new_zeros(folded.shape[1])
        means, variances = torch.batch_norm_update_stats(folded, unused_mean, unused_variance, 0.0)
        variance_of_means, mean = torch.var_mean(means.view(fold_size, -1), 0, correction=0)
        variance = variance_of_means + variances.view(fold_size, -1).mean(0)
        running_mean.lerp_(mean, momentum)
        running_variance.lerp_(variance * pixel_count / (pixel_count - 1), momentum)
        if weight is None or bias is None:
            weight = torch.ones_like(mean)
            bias = torch.zeros_like(mean)
        channel_vectors = torch.stack([weight, bias, mean, variance]).repeat(1, fold_size)
        context.save_for_backward(folded, channel_vectors)
        return _unfold_pixels(_normalize(folded, *channel_vectors), x.shape).detach()

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        folded, (weight, _, mean, variance) = context.saved_tensors
        channels = gradient.shape[1]
        fold_size = folded.shape[1] // channels
        pixel_count = gradient.numel() // channels
        folded_gradient = _fold_pixels(gradient, fold_size)
        _, *folded_affine_gradients = torch.ops.aten.native_batch_norm_backward(
            folded_gradient,
            folded,
            weight,
            mean,
            variance,
            None,  # save_mean
            None,  # save_invstd
            False,  # train
            NORM_EPSILON,
            [False, True, True],  # output_mask: only the weight's and the bias's gradients
        )
        affine_gradients = torch.stack(folded_affine_gradients).view(2, fold_size, channels).sum(1)
        scale = weight * (variance + NORM_EPSILON).rsqrt()
        slope, offset = affine_gradients.repeat(1, fold_size) * scale / -pixel_count
        input_gradient = _normalize(folded, slope, offset, mean, variance)
        input_gradient.addcmul_(folded_gradient, scale.to(folded.dtype).view(-1, 1, 1))
        input_gradient = _unfold_pixels(input_gradient, gradient.shape)
        weight_gradient = affine_gradients[0] if context.needs_input_grad[1] else None
        bias_gradient = affine_gradients[1] if context.needs_input_grad[2] else None
        return input_gradient, weight_gradient, bias_gradient, None, None, None


def _normalize(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return F.batch_norm(x, mean, variance, weight, bias, eps=NORM_EPSILON)


def _fold_pixels(x: Tensor, fold_size: int) -> Tensor:
    folded = x.permute(0, 2, 3, 1).contiguous().view(1, -1, 2, fold_size * x.shape[1])
    return folded.permute(0, 3, 1, 2)


def _unfold_pixels(folded: Tensor, shape: torch.Size) -> Tensor:
    batch_size, channels, height, width = shape
    images = folded.permute(0, 2, 3, 1).reshape(batch_size, height, width, channels)
    return images.permute(0, 3, 1, 2)

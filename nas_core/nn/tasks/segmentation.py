"""A segmenter's inference-time forward pass."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from nas_core.networks.blueprint import Blueprint
from nas_core.nn.layers import InputNormalization


def predict_logits(
    forward: Callable[[Tensor], Tensor],
    pixels: Tensor,
    blueprint: Blueprint,
    normalization: InputNormalization,
) -> Tensor:
    """Return [N, classes, height, width] logits for images of any size.

    The images are padded with the mean colour to a multiple of the network's stride.
    """
    height, width = pixels.shape[2:]
    padding = (0, -width % blueprint.stride, 0, -height % blueprint.stride)
    padded = F.pad(pixels - normalization.mean, padding) + normalization.mean
    logits = forward(padded.contiguous(memory_format=torch.channels_last))
    return logits[..., :height, :width]

"""A classifier's inference-time forward pass."""

from collections.abc import Callable

from torch import Tensor

from nas_core.networks.blueprint import Blueprint
from nas_core.nn.layers import InputNormalization


def predict_logits(
    forward: Callable[[Tensor], Tensor],
    pixels: Tensor,
    blueprint: Blueprint,
    normalization: InputNormalization,
) -> Tensor:
    """Return [N, classes] logits, averaged with those of the flipped images if TTA is enabled."""
    if blueprint.image.both_ways:
        return (forward(pixels) + forward(pixels.flip(3))) / 2
    return forward(pixels)

"""The memory layout and the precision that a network runs in."""

import torch
from torch import Tensor

from nas_core.schema.plan import Precision


def to_network_input(images: Tensor) -> Tensor:
    """Convert uint8 [N, H, W, 3] to the float, channels-last [N, 3, H, W] that networks take."""
    return images.permute(0, 3, 1, 2).float()


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """Return an autocast context that is enabled if `precision` is bfloat16."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")

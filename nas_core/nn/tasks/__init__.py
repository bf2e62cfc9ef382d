"""The registry of each task's inference-time forward pass."""

from collections.abc import Callable

from torch import Tensor

from nas_core.networks.blueprint import Blueprint
from nas_core.networks.tasks import TaskName
from nas_core.nn.layers import InputNormalization
from nas_core.nn.tasks import classification, segmentation

LogitPredictor = Callable[
    [Callable[[Tensor], Tensor], Tensor, Blueprint, InputNormalization], Tensor
]
"""Takes a network's `forward`, the pixels, the network's blueprint and its first layer."""

LOGIT_PREDICTORS: dict[TaskName, LogitPredictor] = {
    "classification": classification.predict_logits,
    "segmentation": segmentation.predict_logits,
}

"""Loads a bundle as a torch module."""

import json
from pathlib import Path

import torch.nn.functional as F
from torch import Tensor, nn

from nas_core.export.tasks import EXPORT_TASKS
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.inputs import to_network_input
from nas_core.nn.network import Network
from nas_core.nn.weights import read_tensors
from nas_core.schema.bundle import ARCHITECTURE_FILE, WEIGHTS_FILE, get_bundle_file, read_report


class Model(nn.Module):
    """Maps uint8 RGB images of any size, [N, H, W, 3], to probabilities, as `model.onnx` does.

    `network` outputs logits, for further training.
    """

    def __init__(self, network: Network, classes: list[str]) -> None:
        super().__init__()
        self.network = network
        self.classes = classes

    def forward(self, images: Tensor) -> Tensor:
        """Return the probabilities for `images`."""
        if images.ndim != 4 or images.shape[3] != 3:
            raise ValueError(f"images must be shaped [N, H, W, 3], got {list(images.shape)}")
        blueprint = self.network.blueprint
        task = EXPORT_TASKS[blueprint.task]
        image_size = (images.shape[1], images.shape[2])
        resized_size = task.get_resized_size(blueprint, image_size)
        pixels = F.interpolate(
            to_network_input(images), resized_size, mode="bilinear", antialias=True
        )
        return task.postprocess(self.network.predict_logits(pixels), image_size)


def load(bundle: str | Path) -> Model:
    """Load the model in the directory `bundle`, on the CPU and in evaluation mode."""
    return Model(load_network(bundle), read_report(bundle)["classes"]).eval()


def load_network(bundle: str | Path) -> Network:
    """Load the network in the directory `bundle`, without pre- and post-processing."""
    blueprint = Blueprint.from_json(
        json.loads(get_bundle_file(bundle, ARCHITECTURE_FILE).read_bytes())
    )
    return Network(blueprint, read_tensors(get_bundle_file(bundle, WEIGHTS_FILE)))

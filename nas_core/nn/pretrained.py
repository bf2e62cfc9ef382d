"""Loads pretrained weights into a network."""

from typing import cast

import torch

from nas_core.core.errors import InputError
from nas_core.nn.layers import InputNormalization
from nas_core.nn.network import Network
from nas_core.nn.weights import read_tensors
from nas_core.schema.weights import PretrainedWeights


@torch.no_grad()
def load_pretrained(network: Network, weights: PretrainedWeights) -> None:
    """Copy the saved tensors and the input normalization into `network`. New layers are kept."""
    saved_tensors = read_tensors(weights.path)
    normalization = cast(InputNormalization, network.layers[0])
    normalization.mean.copy_(255 * torch.tensor(weights.mean).view(3, 1, 1))
    normalization.deviation.copy_(255 * torch.tensor(weights.std).view(3, 1, 1))
    for node_id, layer in network.layers_by_id.items():
        for tensor_name, tensor in layer.state_dict().items():
            saved_name = weights.get_saved_name(node_id, tensor_name)
            if saved_name is None or not tensor.is_floating_point():
                continue
            saved = saved_tensors.get(saved_name)
            if saved is None or saved.shape != tensor.shape:
                actual = "is missing" if saved is None else f"has shape {list(saved.shape)}"
                raise InputError(
                    f"The pretrained model's {saved_name} {actual}; "
                    f"expected a tensor of shape {list(tensor.shape)}."
                )
            tensor.copy_(saved)

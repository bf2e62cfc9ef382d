"""An unoptimized reference network, which the fast paths are tested and timed against.

Each node runs on its own, in the blueprint's order and NCHW layout, on torch's stock kernels.
"""

import torch
import torch.nn.functional as F
from torch import nn

from nas_core.nn.network import Network


class PlainNetwork(Network):
    """A copy of `network` without scheduling, fusion or custom kernels."""

    def __init__(self, network):
        super().__init__(network.blueprint, network.weights())
        parameter = next(network.parameters())
        self.to(parameter.device, parameter.dtype, memory_format=torch.contiguous_format)
        self.load_weights(network.weights())

    def forward(self, pixels, mixing=None):
        outputs = {}
        for node in self.blueprint.nodes:
            inputs = [outputs[source] for source in node.inputs] or [pixels.contiguous()]
            if node.operation.kind == "mixed":
                paths = mixing[node.group]
                outputs[node.id] = sum(path.weight * inputs[path.choice] for path in paths)
            else:
                outputs[node.id] = _run_layer(node.operation, self.layers_by_id[node.id], *inputs)
        return outputs[node.id]


def _run_layer(operation, layer, x, *others):
    match operation.kind:
        case "conv" if not operation.transposed:
            return nn.Conv2d.forward(layer.conv, x)
        case "norm":
            return (nn.GroupNorm if operation.groups else nn.BatchNorm2d).forward(layer, x)
        case "unit":
            x = F.max_pool2d(layer.conv(x), 2) if operation.pool else layer.conv(x)
            return F.relu(nn.BatchNorm2d.forward(layer.norm, x))
        case "pool" if operation.reduce == "average":
            return nn.AvgPool2d.forward(layer, x)
        case "excite":
            means = F.adaptive_avg_pool2d(x, 1).flatten(1)
            return x * layer.expand(F.relu(layer.squeeze(means))).sigmoid()[:, :, None, None]
        case "relu":
            return F.relu(x)
        case "concat":
            return torch.cat([x, *others], dim=1)
        case "channels":
            return x[:, operation.start : operation.stop]
        case "shuffle":
            return x.unflatten(1, (operation.groups, -1)).transpose(1, 2).flatten(1, 2)
    return layer(x, *others)

"""Small blueprints, and helpers to run them, for the tests of networks and mutations."""

from dataclasses import replace

import torch

from nas_core.networks import operations as ops
from nas_core.networks.cells import Choice, Layout, build_cell_network, make_cell_sequence
from nas_core.networks.draft import Draft
from nas_core.networks.published import CNASV_UNET, DARTS_V2
from nas_core.networks.resnet import ResNet
from nas_core.networks.spaces import parse_space

CNASV_SPACE, _ = parse_space("cnasv", "classification")
DARTS_SPACE, _ = parse_space("darts", "classification")
SMALL_LAYOUTS = {
    "classifier": Layout(image=ops.Image(13, 11), cells=make_cell_sequence(3), channels=8),
    "strided": Layout(
        image=ops.Image(23, 17), cells=make_cell_sequence(3), channels=8, stem="strided"
    ),
    "u": Layout(image=ops.Image(8, 16, 1.0), backbone="u", depth=2, channels=8, widening=1.4),
    "fcn": Layout(image=ops.Image(8, 8, 1.0), backbone="fcn", depth=1, channels=8),
}


def get_choices_by_group(blueprint):
    return {
        node.group: node.operation.choices
        for node in blueprint.nodes
        if isinstance(node.operation, ops.Mixed)
    }


def make_random_pixels(blueprint, batch_size=16):
    return torch.rand(batch_size, 3, *blueprint.size, dtype=torch.float64) * 255


def build_resnet(image, task="classification", width=4, stage_count=2, kernels=(3, 3)):
    """Build a ResNet with two blocks per stage. Width 64 and 4 stages give ResNet-18."""
    shapes = {"conv1.weight": (width, 3, 7, 7)}
    input_channels = width
    for stage in range(1, stage_count + 1):
        channels = width * 2 ** (stage - 1)
        if stage > 1:
            shapes[f"layer{stage}.0.downsample.0.weight"] = (channels, input_channels, 1, 1)
        for block in range(2):
            for number, kernel in enumerate(kernels, 1):
                name = f"layer{stage}.{block}.conv{number}.weight"
                shapes[name] = (channels, input_channels, kernel, kernel)
                input_channels = channels
    return ResNet(shapes).build_blueprint(task, image, 3, stage_count)


def build_squeeze_excite_network():
    """Any widening changes the number of hidden units, and reaches a depthwise convolution."""
    draft = Draft(ops.Image(6, 6))
    draft.chain("image", ops.Conv(31, 3), ops.Norm(), ops.Relu(), ops.SqueezeExcite())
    draft.chain(draft.last, ops.Conv(31, 3, groups=31), ops.Norm(affine=False))
    draft.chain(draft.last, ops.GlobalPool("average"), ops.Linear(3))
    return draft.finish()


_GROUPED_CELL = ((Choice("shuffle_conv", 0), Choice("conv", 1)),)
_SINGLE_CELL_LAYOUT = replace(SMALL_LAYOUTS["classifier"], cells=("normal",))

UNFUSED_NETWORKS = {
    "resnet": build_resnet(ops.Image(16, 16)),
    "bottleneck resnet": build_resnet(ops.Image(16, 16), kernels=(1, 3, 1)),
    "resnet segmenter": build_resnet(ops.Image(16, 16, 1.0), "segmentation"),
    "darts cells": build_cell_network(
        replace(_SINGLE_CELL_LAYOUT, cells=("down", "normal"), channels=2, drop_path=True),
        3,
        DARTS_V2,
    ),
    "cnasv cells": build_cell_network(replace(SMALL_LAYOUTS["fcn"], channels=4), 3, CNASV_UNET),
    "grouped cell": build_cell_network(_SINGLE_CELL_LAYOUT, 3, {"normal": _GROUPED_CELL}),
    "squeeze-excite": build_squeeze_excite_network(),
}
"""Networks that have separate `Conv`, `Norm` and `Relu` nodes."""

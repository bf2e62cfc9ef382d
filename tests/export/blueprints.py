"""Blueprints that together contain every operation, and their export with non-trivial weights."""

from dataclasses import replace
from random import Random

import torch

from nas_core.data.decoding import FULL_16_BIT
from nas_core.export.model import Model
from nas_core.export.onnx_graph import to_onnx
from nas_core.networks import operations as ops
from nas_core.networks.cells import Choice, Layout, build_cell_network, get_edge_form
from nas_core.networks.draft import Draft
from nas_core.networks.primitives import get_primitive
from nas_core.networks.spaces import NAMED_SPACES
from nas_core.nn.network import Network
from nas_core.schema.bundle import ModelMetadata
from nas_core.search.mutations import mutate_blueprint, sample_mutation
from tests.search.test_mutations import INITIAL_BLUEPRINTS, perturb_weights

CLASSES = ["a", "b", "ç"]


def make_metadata(blueprint):
    return ModelMetadata(
        task=blueprint.task, classes=CLASSES, deep_range=FULL_16_BIT, mask_values=[0, 1, 2]
    )


def make_primitive_blueprint(name, group_norm=False):
    """Return a cell network with the primitive `name` on edges of every form that it allows."""
    forms = get_primitive(name).forms

    def make_cell(kind):
        input_edges = tuple(
            Choice(name if get_edge_form(kind, source) in forms else "conv", source)
            for source in (0, 1)
        )
        inner_edge = Choice(name if "normal" in forms else "conv", 2)
        return input_edges, (input_edges[1], inner_edge)

    if "up" in forms:
        layout = Layout(image=ops.Image(8, 8, 0.75), backbone="fcn", depth=1, channels=6)
    else:
        layout = Layout(image=ops.Image(13, 11), cells=("normal", "down", "down"), channels=6)
    layout = replace(layout, group_norm=group_norm, affine=name != "max3", drop_path=True)
    return build_cell_network(layout, 3, {kind: make_cell(kind) for kind in layout.kinds})


def make_rare_operations_blueprint():
    draft = Draft(ops.Image(9, 9))
    draft.chain("image", ops.Conv(8, 5), ops.ChannelSlice(2, 8), ops.Norm(affine=False, groups=2))
    draft.chain(draft.last, ops.Norm(), ops.GlobalPool("average"), ops.Linear(3))
    return draft.finish()


def make_branched_blueprint():
    draft = Draft(ops.Image(9, 9))
    branches = [
        draft.add(ops.ConvBnRelu(channel_count, pool=True), "image") for channel_count in (2, 3)
    ]
    x = draft.add(ops.Concat(), *branches)
    for _ in range(4):
        x = draft.add(ops.Add(gated=True), x, draft.add(ops.ConvBnRelu(5), x))
    draft.chain(x, ops.GlobalPool("average"), ops.Linear(3))
    return draft.finish()


def make_mutated_blueprint(root_name, seed):
    rng = Random(seed)
    blueprint = INITIAL_BLUEPRINTS[root_name]
    for serial in range(8):
        blueprint = (
            mutate_blueprint(blueprint, sample_mutation(blueprint, serial, rng)) or blueprint
        )
    return blueprint


def make_torch_model(blueprint):
    """Return a model with random weights, of both signs, and matching batch norm statistics."""
    torch.manual_seed(0)
    network = perturb_weights(Network(blueprint))
    weights = network.weights()
    for name, tensor in weights.items():
        if name.endswith("norm.weight"):
            tensor[::3] *= -1  # The order of pooling and a norm matters only for negative scales.
    gates = [tensor for name, tensor in weights.items() if name.endswith(".gate")]
    for index, gate in enumerate(gates):
        gate.fill_(0.7 * (-1) ** index)
    for _ in range(30):
        network.train()(torch.rand(8, 3, *blueprint.size) * 255)
    return Model(network, CLASSES).eval()


def export_network(network):
    return to_onnx(network, make_metadata(network.blueprint))


def make_onnx_model(blueprint):
    return export_network(make_torch_model(blueprint).network)


BLUEPRINTS = {
    **{
        f"{name} {seed}": make_mutated_blueprint(name, seed)
        for name in INITIAL_BLUEPRINTS
        for seed in range(3)
    },
    **{name: make_primitive_blueprint(name) for space in NAMED_SPACES.values() for name in space},
    "group norm": make_primitive_blueprint("conv", group_norm=True),
    "branches": make_branched_blueprint(),
    "rare operations": make_rare_operations_blueprint(),
}
CLASSIFIER = INITIAL_BLUEPRINTS["plain"]
SEGMENTER = INITIAL_BLUEPRINTS["u-shaped"]

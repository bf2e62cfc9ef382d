"""The scheduled and fused forward pass, against the reference implementation."""

from dataclasses import replace
from itertools import product

import pytest
import torch
import torch.nn.functional as F

from nas_core.networks import operations as ops
from nas_core.networks.cells import build_cell_network
from nas_core.networks.genotypes import find_largest_genotype
from nas_core.networks.published import build_darts_v2, build_eena
from nas_core.nn import norms
from nas_core.nn.mixing import Path
from nas_core.nn.network import Network
from nas_core.nn.schedule import NETWORK_INPUT, build_schedule
from tests.networks.samples import CNASV_SPACE, DARTS_SPACE, SMALL_LAYOUTS, get_choices_by_group
from tests.plain import PlainNetwork


def build_narrow_eena():
    blueprint = build_eena((8, 8), 3)
    narrowed = {
        node.id: ops.ConvBnRelu(node.operation.channels // 32)
        for node in blueprint.nodes
        if isinstance(node.operation, ops.ConvBnRelu)
    }
    return blueprint.with_operations(narrowed)


def build_small_network(backbone, contents, **layout_changes):
    return build_cell_network(replace(SMALL_LAYOUTS[backbone], **layout_changes), 3, contents)


FUSABLE_NETWORKS = {
    "derived": build_small_network("u", find_largest_genotype(CNASV_SPACE, ["down", "up"], 8)),
    "supernet": build_small_network("classifier", CNASV_SPACE),
    "partial": build_small_network("classifier", DARTS_SPACE, partial_channels=True),
    "partial u": build_small_network("u", CNASV_SPACE, partial_channels=True),
    "darts": build_small_network("classifier", DARTS_SPACE, affine=False),
    "group norm": build_small_network("u", CNASV_SPACE, affine=False, group_norm=True),
    "evolved": build_narrow_eena(),
}


@pytest.mark.parametrize(
    ("name", "frozen"),
    [*product(FUSABLE_NETWORKS, [False]), *product(["darts", "group norm"], [True])],
)
def test_outputs_and_gradients_match_the_reference(name, frozen, monkeypatch):
    monkeypatch.setattr(norms, "MIN_ELEMENTS_TO_FOLD", 0)
    blueprint = FUSABLE_NETWORKS[name]
    optimized = Network(blueprint).double()
    pixels = torch.rand(32, 3, *blueprint.size).double() * 255
    # Some are negative, and so cannot be folded into a norm before a ReLU.
    mixing_weights = {
        group: (torch.rand(len(choices)).double() - 0.2).requires_grad_()
        for group, choices in get_choices_by_group(blueprint).items()
    }
    mixing = {
        group: [Path(choice, weight) for choice, weight in enumerate(weights)]
        for group, weights in mixing_weights.items()
    }
    steps = build_schedule(
        blueprint, blueprint.nodes[-1].id, mixing, by_level=False, merge=True, fuse=True
    )
    assert any(len(step.nodes) > 1 or any(step.epilogues) for [step] in steps)
    results = []
    for network in (PlainNetwork(optimized), optimized):
        torch.manual_seed(0)
        parameters = [] if frozen else list(network.parameters())
        logits = network.requires_grad_(not frozen)(pixels, mixing)
        gradients = torch.autograd.grad(
            logits.square().sum(), [*parameters, *mixing_weights.values()], retain_graph=True
        )
        results.append([logits, *gradients, *filter(torch.is_floating_point, network.buffers())])
    torch.testing.assert_close(*results)


def test_each_level_reads_only_earlier_levels():
    blueprint = build_darts_v2(10)
    levels = build_schedule(
        blueprint, blueprint.nodes[-1].id, None, by_level=True, merge=True, fuse=False
    )
    computed = {NETWORK_INPUT}
    for level in levels:
        assert all(computed.issuperset(step.inputs) for step in level)
        computed |= {node.id for step in level for node in step.nodes}
    assert len(levels) < len(computed) / 2
    assert computed == {NETWORK_INPUT, *blueprint.by_id}


@pytest.mark.parametrize("name", FUSABLE_NETWORKS)
def test_no_strided_pointwise_kernel_is_run(name, monkeypatch):
    """oneDNN's corrupts the heap, which no test could detect reliably afterwards."""
    conv2d = F.conv2d
    kernels_and_strides = []

    def record_conv2d(x, weight, bias=None, stride=1, *args, **kwargs):
        kernels_and_strides.append((weight.shape[2], stride))
        return conv2d(x, weight, bias, stride, *args, **kwargs)

    monkeypatch.setattr(F, "conv2d", record_conv2d)
    blueprint = FUSABLE_NETWORKS[name]
    mixing = {
        group: [Path(choice) for choice in range(len(choices))]
        for group, choices in get_choices_by_group(blueprint).items()
    }
    Network(blueprint)(torch.rand(2, 3, *blueprint.size), mixing)
    assert kernels_and_strides
    assert (1, (2, 2)) not in kernels_and_strides

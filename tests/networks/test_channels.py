"""Channel groups, and slicing a network by them."""

from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_core.networks import operations as ops
from nas_core.networks.channels import ChannelGraph
from nas_core.networks.draft import Draft
from nas_core.nn.channel_remapping import remap_weights
from nas_core.nn.network import Network
from tests.networks.samples import UNFUSED_NETWORKS, make_random_pixels
from tests.search.test_mutations import INITIAL_BLUEPRINTS, perturb_weights

BLUEPRINTS = INITIAL_BLUEPRINTS | UNFUSED_NETWORKS


def remove_channels(network, labels):
    remap = ChannelGraph(network.blueprint).remove_channels(labels)
    pruned = Network(network.blueprint.with_operations(remap.operations)).double()
    sliced = remap_weights(network.blueprint, remap, network.weights(), pruned.weights())
    pruned.load_weights(network.weights() | sliced)
    return pruned.eval()


def test_residual_additions_tie_a_resnet_stage_into_one_group():
    groups = ChannelGraph(UNFUSED_NETWORKS["resnet"]).find_groups()
    assert [(group.producers, len(group.labels), group.is_resizable) for group in groups] == [
        (("image",), 3, False),
        (("conv1", "layer1-0-conv2", "layer1-1-conv2"), 4, True),
        (("layer1-0-conv1",), 4, True),
        (("layer1-1-conv1",), 4, True),
        (("layer2-0-conv1",), 8, True),
        (("layer2-0-conv2", "layer2-0-downsample-0", "layer2-1-conv2"), 8, True),
        (("layer2-1-conv1",), 8, True),
        (("head",), 3, False),
    ]


@pytest.mark.parametrize(
    "operation",
    [ops.Conv(8, 3, groups=2), ops.Norm(groups=2), ops.Shuffle(2), ops.ChannelSlice(0, 4)],
)
def test_an_operation_that_depends_on_channel_indices_fixes_its_input(operation):
    draft = Draft(ops.Image(4, 4))
    producer = draft.add(ops.Conv(8, 1))
    draft.chain(producer, ops.Relu(), operation, ops.GlobalPool("max"), ops.Linear(2))
    graph = ChannelGraph(draft.finish())
    assert not any(group.is_resizable for group in graph.find_groups())
    assert graph.duplicate_channels(graph.labels[producer][:2]) is None
    assert graph.remove_channels(graph.labels[producer][:2]) is None
    assert graph.prepend_channels(producer, 2) is None


@pytest.mark.parametrize("name", BLUEPRINTS)
def test_exactly_the_resizable_groups_can_be_resized_but_not_emptied(name):
    graph = ChannelGraph(BLUEPRINTS[name])
    for group in graph.find_groups():
        assert (graph.duplicate_channels(group.labels) is not None) == group.is_resizable
        assert graph.remove_channels(group.labels) is None


@pytest.mark.parametrize("name", BLUEPRINTS)
@settings(max_examples=8)
@given(seed=st.integers(0, 10_000))
def test_removing_channels_equals_zeroing_their_input_slices(name, seed):
    torch.manual_seed(seed)
    rng = Random(seed)
    blueprint = BLUEPRINTS[name]
    network = perturb_weights(Network(blueprint).double())
    graph = ChannelGraph(blueprint)
    group = rng.choice([g for g in graph.find_groups() if g.is_resizable and len(g.labels) > 1])
    labels = np.array(rng.sample(group.labels.tolist(), rng.randrange(1, len(group.labels))))
    pruned = remove_channels(network, labels)
    weights = network.weights()
    for tensor_slice in graph.list_tensor_slices(group):
        if tensor_slice.role == "input":
            indices = tensor_slice.indices[np.isin(tensor_slice.labels, labels)]
            weights[tensor_slice.name].index_fill_(tensor_slice.axis, torch.from_numpy(indices), 0)
    pixels = make_random_pixels(blueprint, 2)
    torch.testing.assert_close(pruned(pixels), network(pixels), rtol=1e-10, atol=1e-10)
    assert pruned.blueprint.parameters < blueprint.parameters

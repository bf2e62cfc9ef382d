"""Function-preserving mutations."""

from random import Random

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from nas_core.networks import operations as ops
from nas_core.networks.backbones import build_u_net, build_whitened_convnet
from nas_core.networks.published import build_eena_root
from nas_core.nn.network import Network
from nas_core.schema.plan import Recipe, Stage
from nas_core.schema.reports import Mutation
from nas_core.search.mutations import mutate_blueprint, mutate_network, sample_mutation
from nas_core.training.trial import Trial
from tests.networks.samples import UNFUSED_NETWORKS, build_resnet, make_random_pixels

MUTATION_TYPES = ["widen", "branch", "insert", "shortcut", "dense"]


def list_fused_layers(blueprint):
    return [node.id for node in blueprint.nodes if isinstance(node.operation, ops.ConvBnRelu)]


def build_narrow_eena_root():
    root = build_eena_root((8, 8), 3)
    return root.with_operations(dict.fromkeys(list_fused_layers(root), ops.ConvBnRelu(6)))


INITIAL_BLUEPRINTS = {
    "tied blocks": build_narrow_eena_root(),
    "plain": build_whitened_convnet((13, 11), 3, 4),
    "residual": build_whitened_convnet((12, 12), 3, 4, deep=True),
    "u-shaped": build_u_net(ops.Image(8, 12, 0.5), 3, 4, downsample_count=2),
    "lean": build_whitened_convnet((13, 11), 3, 4, lean=True),
    "lean, u-shaped": build_u_net(ops.Image(8, 12, 0.5), 3, 4, downsample_count=2, lean=True),
}


def perturb_weights(network):
    """Add noise to every tensor, so that no initial zero or one can mask an error."""
    for name, tensor in network.weights().items():
        if tensor.is_floating_point() and not name.startswith("image"):
            noise = (
                torch.rand_like(tensor) if "running_var" in name else torch.randn_like(tensor) / 8
            )
            tensor.add_(noise)
    return network.eval()


def get_first_target(blueprint):
    return next(node.id for node in blueprint.nodes if node.group)


@pytest.mark.parametrize("name", [*INITIAL_BLUEPRINTS, *UNFUSED_NETWORKS])
@given(seed=st.integers(0, 10_000), length=st.integers(1, 10))
def test_chains_of_mutations_preserve_the_function(name, seed, length):
    torch.manual_seed(seed)
    rng = Random(seed)
    network = Network((INITIAL_BLUEPRINTS | UNFUSED_NETWORKS)[name]).double()
    sample = make_random_pixels(network.blueprint)
    held_out = make_random_pixels(network.blueprint, 4 if name in UNFUSED_NETWORKS else 16)
    for serial in range(length):
        mutation = sample_mutation(network.blueprint, serial, rng)
        if mutate_blueprint(network.blueprint, mutation):
            expected = perturb_weights(network)(held_out)
            child = mutate_network(network, mutation, sample).eval()
            assert child.blueprint.parameters > network.blueprint.parameters
            torch.testing.assert_close(child(held_out), expected, rtol=1e-10, atol=1e-10)
            assert torch.equal(network(held_out), expected), "the parent must not change"
            network = child


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
@pytest.mark.parametrize("seed", range(6))
def test_every_layer_of_a_mutated_network_learns(seed, optimizer):
    torch.manual_seed(seed)
    rng = Random(seed)
    network = Network(INITIAL_BLUEPRINTS["plain"]).double()
    images = make_random_pixels(network.blueprint, 32)
    labels = torch.arange(32) % 3
    for serial in range(6):
        mutation = sample_mutation(network.blueprint, serial, rng)
        if mutate_blueprint(network.blueprint, mutation):
            network = mutate_network(network, mutation, images)
    recipe = Recipe(optimizer=optimizer, learning_rate=0.05, weight_decay=0)
    trial = Trial(network, Stage(recipe, 1, 32), "float32")
    parameters = dict(network.named_parameters())
    initial = {name: tensor.clone() for name, tensor in parameters.items() if tensor.requires_grad}
    losses = []
    for _ in range(8):
        losses.append(F.cross_entropy(network(images), labels))
        trial.apply_gradients(trial.compute_gradients(losses[-1]), 0.0)
    assert losses[-1] < losses[0]
    unchanged = [
        name for name in initial if torch.allclose(initial[name], parameters[name], 0, 1e-12)
    ]
    assert unchanged == []


def test_duplicated_filters_get_different_gradients():
    torch.manual_seed(0)
    root = INITIAL_BLUEPRINTS["plain"]
    images = make_random_pixels(root).float()
    target = get_first_target(root)
    child = mutate_network(Network(root), Mutation(1, "widen", target, 0), images)
    filters = child.layers_by_id[target].conv.weight
    assert len(filters.flatten(1).unique(dim=0)) == 4 < len(filters)
    child(images).square().sum().backward()
    assert len(filters.grad.flatten(1).unique(dim=0)) == len(filters)


def test_an_inserted_layer_is_nearly_the_identity_in_training_mode_too():
    torch.manual_seed(0)
    root = INITIAL_BLUEPRINTS["plain"]
    network = Network(root).double()
    sample = make_random_pixels(root, 256)
    batch = make_random_pixels(root, 256)
    for _ in range(40):
        network(sample)
    child = mutate_network(network, Mutation(1, "insert", get_first_target(root), 0), sample)
    expected = network.train()(batch)
    assert (child.train()(batch) - expected).norm() / expected.norm() < 0.03


@pytest.mark.parametrize("mutation_type", MUTATION_TYPES)
def test_tied_blocks_keep_one_topology(mutation_type):
    root = build_eena_root((32, 32), 10)
    child = mutate_blueprint(root, Mutation(1, mutation_type, get_first_target(root), 3))
    groups = {}
    for node in child.nodes:
        if node.group:
            groups.setdefault(node.group, []).append(node.operation)
    assert all(len(layers) == 3 and len(set(layers)) == 1 for layers in groups.values())
    assert child.signature != root.signature


def test_dense_is_not_allowed_where_channels_reach_an_addition():
    root = INITIAL_BLUEPRINTS["residual"]
    assert mutate_blueprint(root, Mutation(1, "dense", get_first_target(root), 0)) is None


def test_the_five_types_are_equally_likely():
    rng = Random(0)
    types = [sample_mutation(INITIAL_BLUEPRINTS["plain"], 1, rng).type for _ in range(5000)]
    assert [types.count(kind) for kind in MUTATION_TYPES] == pytest.approx([1000] * 5, abs=100)


@pytest.mark.parametrize("mutation_type", MUTATION_TYPES)
def test_every_type_applies_to_every_block_of_resnet_18(mutation_type):
    resnet = build_resnet(ops.Image(32, 32), width=64, stage_count=4)
    targets = list_fused_layers(resnet)
    assert len(targets) == 8
    assert all(
        mutate_blueprint(resnet, Mutation(1, mutation_type, target, 0)) for target in targets
    )


def test_widening_a_plain_convolution_widens_its_whole_residual_stream():
    root = UNFUSED_NETWORKS["resnet"]
    child = mutate_blueprint(root, Mutation(1, "widen", "layer1-0-conv2", 0))
    changed = [node.id for node in child.nodes if node != root.by_id[node.id]]
    assert changed == ["conv1", "layer1-0-conv2", "layer1-1-conv2"]
    assert child.shapes["layer1-1-sum"].channels == 8


def test_a_layer_is_inserted_only_after_a_relu():
    root = UNFUSED_NETWORKS["resnet"]
    assert mutate_blueprint(root, Mutation(1, "insert", "conv1", 0)).by_id["m1_0"].inputs == (
        "relu1",
    )
    assert mutate_blueprint(root, Mutation(1, "insert", "layer1-0-conv2", 0)) is None


def test_branches_stored_by_the_first_release_replay_to_the_same_blueprints():
    root = UNFUSED_NETWORKS["resnet"]
    children = [
        mutate_blueprint(root, Mutation(1, "branch", "layer1-0-conv1", seed)) for seed in range(8)
    ]
    added_counts = [child.parameters - root.parameters for child in children]
    assert added_counts == [40, 41, 40, 41, 41, 41, 40, 41]

"""Search spaces, cell networks and genotypes."""

from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nas_core.core.errors import InputError
from nas_core.networks import operations as ops
from nas_core.networks.cells import (
    Choice,
    Layout,
    build_cell_network,
    format_edge_group,
    make_cell_sequence,
)
from nas_core.networks.genotypes import (
    count_skips,
    derive_genotype,
    find_largest_genotype,
    sample_genotype,
)
from nas_core.networks.published import build_cnasv_unet, build_darts_v2
from nas_core.networks.spaces import parse_space
from nas_core.nn.mixing import Path
from nas_core.nn.network import Network
from tests.networks.samples import CNASV_SPACE, DARTS_SPACE, SMALL_LAYOUTS, get_choices_by_group


def test_the_darts_supernet_has_its_published_size():
    layout = Layout(image=ops.Image(32, 32), cells=make_cell_sequence(8), channels=16, affine=False)
    supernet = build_cell_network(layout, 10, DARTS_SPACE)
    torch_count = sum(parameter.numel() for parameter in Network(supernet).parameters())
    assert supernet.parameters == torch_count == 1_930_618
    assert sum(map(len, get_choices_by_group(supernet).values())) == 224


def test_the_published_networks_have_their_published_sizes():
    assert build_darts_v2(10).parameters == 3_349_342
    assert build_cnasv_unet(12).parameters == pytest.approx(1_091_709, rel=0.02)


def test_the_cnasv_space_has_the_operations_of_the_paper():
    shared = {"cweight", "conv", "dil_conv", "dep_conv"}
    assert set(CNASV_SPACE.normal) == shared | {"none", "identity", "shuffle_conv"}
    assert set(CNASV_SPACE.down) == shared | {"avg_pool", "max_pool"}
    assert set(CNASV_SPACE.up) == shared
    assert CNASV_SPACE.nodes == 4
    assert parse_space(None, "segmentation")[0].nodes == 3


@pytest.mark.parametrize("backbone", SMALL_LAYOUTS)
@given(seed=st.integers(0, 1000))
def test_a_derived_network_is_one_path_of_its_supernet(backbone, seed):
    layout = SMALL_LAYOUTS[backbone]
    space = replace(CNASV_SPACE, nodes=2)
    genotype = sample_genotype(space, layout.kinds, Random(seed))
    supernet = Network(build_cell_network(layout, 3, space))
    derived = Network(build_cell_network(layout, 3, genotype), supernet.weights())
    choices = get_choices_by_group(supernet.blueprint)
    mixing = {group: [] for group in choices}
    for kind, cell in genotype.items():
        for node, edges in enumerate(cell, 2):
            for edge in edges:
                group = format_edge_group(kind, node, edge.source)
                mixing[group] = [Path(choices[group].index(edge.operation))]
    pixels = torch.rand(3, 3, *derived.blueprint.size) * 255
    torch.testing.assert_close(derived(pixels), supernet(pixels, mixing))


@pytest.mark.parametrize("backbone", SMALL_LAYOUTS)
@given(seed=st.integers(0, 1000))
def test_the_largest_genotype_bounds_the_parameter_count(backbone, seed):
    layout = SMALL_LAYOUTS[backbone]
    largest = find_largest_genotype(CNASV_SPACE, layout.kinds, layout.channels)
    sampled = sample_genotype(CNASV_SPACE, layout.kinds, Random(seed))
    upper_bound = build_cell_network(layout, 3, largest).parameters
    assert build_cell_network(layout, 3, sampled).parameters <= upper_bound


def make_architecture_weights(space, kind, overrides):
    """`overrides` maps (source, node) to some choices' weights. The others share the remainder."""
    weights = {}
    for node, source in space.edges():
        names = space.get_choices(kind, source)
        explicit = overrides.get((source, node), {})
        default = (1 - sum(explicit.values())) / (len(names) - len(explicit))
        weights[format_edge_group(kind, node, source)] = [
            explicit.get(name, default) for name in names
        ]
    return weights


def test_derivation_keeps_two_edges_ignores_none_and_scales_by_the_choice_count():
    space = replace(CNASV_SPACE, nodes=2)
    overrides = {
        (0, 3): {"none": 0.5, "conv": 0.21},
        (1, 3): {"cweight": 0.33},
        (2, 3): {"identity": 0.2},
    }
    weights = make_architecture_weights(space, "up", overrides)
    cell = derive_genotype(space, ["up"], weights, None)["up"]
    assert cell[1] == (Choice("conv", 0), Choice("identity", 2))  # 0.33·4 < 0.2·7


def test_skips_are_capped_by_replacing_the_weakest():
    overrides = {
        (source, node): {"identity": 0.5 + node / 100 + source / 1000, "conv": 0.3}
        for node, source in CNASV_SPACE.edges()
    }
    weights = make_architecture_weights(CNASV_SPACE, "normal", overrides)
    assert count_skips(derive_genotype(CNASV_SPACE, ["normal"], weights, None)["normal"]) == 8
    capped = derive_genotype(CNASV_SPACE, ["normal"], weights, 2)["normal"]
    assert count_skips(capped) == count_skips(capped[-1:]) == 2


@pytest.mark.parametrize(
    ("space", "task", "message"),
    [
        ("dart", "classification", "Did you mean 'darts'"),
        ("darts", "segmentation", "can be on 'up' edges"),
        ({"operations": ["identity"]}, "classification", "can be on 'down' edges"),
        ({"nodes": 0}, "classification", "space.nodes must be from 1 to 8, got 0"),
        ({"backbone": "u"}, "classification", "not for classification"),
        ({"cells": ["up"]}, "classification", "only 'normal' and 'down'"),
        ({"cells": ["normal"]}, "segmentation", "Down cells"),
        ({"stem": "plain"}, "segmentation", "only for classification"),
        ({"cels": 3}, "classification", "Did you mean 'cells'"),
    ],
)
def test_an_invalid_space_is_rejected(space, task, message):
    with pytest.raises(InputError, match=message):
        parse_space(space, task)

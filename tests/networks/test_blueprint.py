"""Blueprints: their costs, validation and serialization."""

import json
from dataclasses import asdict, dataclass
from typing import get_args

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from nas_core.core.errors import InputError
from nas_core.networks import operations as ops
from nas_core.networks.backbones import build_u_net, build_whitened_convnet
from nas_core.networks.blueprint import Blueprint
from nas_core.networks.published import build_eena, build_eena_root
from nas_core.networks.tasks import NETWORK_TASKS, TaskName
from nas_core.nn.network import Network
from nas_core.nn.tasks import LOGIT_PREDICTORS


def count_torch_parameters(blueprint):
    return sum(parameter.numel() for parameter in Network(blueprint).parameters())


def serialize(blueprint):
    return json.loads(json.dumps(asdict(blueprint)))


@pytest.mark.parametrize(
    ("build", "expected"), [(build_eena_root, 669_258), (build_eena, 8_455_626)]
)
def test_published_parameter_counts(build, expected):
    blueprint = build((32, 32), 10)
    assert blueprint.parameters == count_torch_parameters(blueprint) == expected


@given(
    height=st.integers(8, 300),
    width=st.integers(8, 300),
    class_count=st.integers(2, 20),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_backbone_runs_at_any_size_and_counts_its_parameters(height, width, class_count, flags):
    blueprint = build_whitened_convnet((height, width), class_count, 4, *flags)
    assert Network(blueprint)(torch.rand(2, 3, height, width)).shape == (2, class_count)
    assert blueprint.parameters == count_torch_parameters(blueprint)


def test_multiply_adds_match_the_torch_flop_counter():
    blueprint = build_whitened_convnet((37, 53), 7, 8, deep=True)
    with FlopCounterMode(display=False) as counter:
        Network(blueprint).eval()(torch.rand(1, 3, 37, 53))
    assert counter.get_total_flops() == 2 * blueprint.multiply_adds


def test_json_round_trip():
    blueprint = build_eena((32, 32), 10)
    assert Blueprint.from_json(serialize(blueprint)) == blueprint


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda b: b.update(version=2), "format version 2"),
        (lambda b: b.pop("nodes"), "has no 'nodes'"),
        (lambda b: b["nodes"].pop(), "must be a linear head, got kind 'global_pool'"),
        (lambda b: b["nodes"][2].update(inputs=["later"]), "ids of earlier nodes, got 'later'"),
        (lambda b: b["nodes"][2].update(inputs=[]), "number of inputs must be 1, got 0"),
        (lambda b: b["nodes"][2].update(id="image"), "id must be unique"),
        (lambda b: b["nodes"][2]["operation"].update(kind="eval"), "no known kind"),
        (lambda b: b["nodes"][2]["operation"].update(channels="9"), "must be a whole number"),
        (lambda b: b["nodes"][2]["operation"].update(channels=-1), "channels must be from 1 to"),
        (lambda b: b["nodes"][2]["operation"].update(stride=3), "stride must be 1 or 2, got 3"),
        (lambda b: b["nodes"][2]["operation"].update(chanels=1), "Did you mean 'channels'"),
        (lambda b: b["nodes"][0]["operation"].update(height=2), "a larger image"),
        (lambda b: b["nodes"][0]["operation"].update(scale=0.5), "scale must be null"),
        (lambda b: b["nodes"][-1]["operation"].update(per_pixel=True), "must have a scale"),
    ],
)
def test_an_invalid_architecture_is_rejected(corrupt, message):
    stored = serialize(build_eena_root((32, 32), 10))
    corrupt(stored)
    with pytest.raises(InputError, match=message):
        Blueprint.from_json(stored)


def test_the_head_determines_the_task():
    classifier = build_eena_root((32, 32), 10)
    segmenter = build_u_net(ops.Image(8, 8, 1.0), 3, 4, downsample_count=1)
    assert (classifier.task, segmenter.task) == ("classification", "segmentation")
    with pytest.raises(InputError, match="both_ways must be false"):
        segmenter.with_flip_tta()
    with pytest.raises(InputError, match="must have the image's size, 8×8, got 4×4"):
        build_u_net(segmenter.image, 3, 4, downsample_count=0).with_operations(
            {"unit1": ops.ConvBnRelu(4, stride=2)}
        )


def test_every_task_is_registered():
    assert set(NETWORK_TASKS) == set(LOGIT_PREDICTORS) == set(get_args(TaskName))


def test_every_operation_is_in_the_union():
    declared = {
        value for value in vars(ops).values() if isinstance(value, type) and hasattr(value, "kind")
    }
    assert declared == set(get_args(ops.Operation))


def test_the_signature_depends_on_fields_but_not_on_class_names():
    @dataclass(frozen=True)
    class Renamed(ops.ConvBnRelu):
        pass

    blueprint = build_eena_root((32, 32), 10)
    assert blueprint.with_operations({"unit1": Renamed(64)}).signature == blueprint.signature
    assert blueprint.with_operations({"unit1": Renamed(32)}).signature != blueprint.signature

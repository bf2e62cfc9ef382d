"""The ONNX model is equivalent to the torch model, and has the documented interface."""

import json
from typing import get_args

import numpy as np
import onnx
import pytest
import torch

from nas_core.export.tasks import EXPORT_TASKS
from nas_core.inference.predictor import Predictor
from nas_core.inference.tasks import INFERENCE_TASKS
from nas_core.metrics.tasks import TASK_METRICS
from nas_core.networks import operations as ops
from nas_core.networks.tasks import TaskName
from nas_core.nn.network import Network
from tests.export.blueprints import (
    BLUEPRINTS,
    CLASSES,
    CLASSIFIER,
    export_network,
    make_onnx_model,
    make_torch_model,
)
from tests.samples import make_noise


@pytest.mark.parametrize("registry", [TASK_METRICS, INFERENCE_TASKS, EXPORT_TASKS])
def test_every_task_is_registered(registry):
    assert set(registry) == set(get_args(TaskName))


def test_the_blueprints_cover_every_operation():
    covered = {
        type(node.operation) for blueprint in BLUEPRINTS.values() for node in blueprint.nodes
    }
    assert covered == set(get_args(ops.Operation)) - {ops.Mixed}


def test_branches_norms_and_gates_are_folded_into_the_convolutions():
    graph = onnx.load_from_string(export_network(Network(BLUEPRINTS["branches"]))).graph
    operators = [node.op_type for node in graph.node]
    assert operators.count("Conv") == 5
    body_operators = operators[operators.index("Conv") :]  # The resize has its own Concat and Mul.
    assert not {"Concat", "Mul", "BatchNormalization"} & set(body_operators)


@pytest.mark.parametrize("name", BLUEPRINTS)
def test_onnx_matches_torch_at_any_size(name):
    blueprint = BLUEPRINTS[name]
    model = make_torch_model(blueprint)
    assert sum(parameter.numel() for parameter in model.parameters()) == blueprint.parameters
    content = export_network(model.network)
    onnx.checker.check_model(content, full_check=True)
    predictor = Predictor(content)
    for batch_size, size in [(1, blueprint.size), (3, (37, 53)), (2, (5, 3)), (1, (1, 1))]:
        images = np.stack([make_noise(seed, size) for seed in range(batch_size)])
        expected = model(torch.from_numpy(images)).detach().numpy()
        np.testing.assert_allclose(predictor.probabilities(images), expected, atol=1e-4)


def test_the_model_has_its_class_names_and_the_documented_signature():
    model = onnx.load_from_string(make_onnx_model(CLASSIFIER))
    [input_info] = model.graph.input
    [output_info] = model.graph.output
    assert (input_info.name, output_info.name) == ("image", "probabilities")
    assert input_info.type.tensor_type.elem_type == onnx.TensorProto.UINT8
    properties = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert properties["classes"] == CLASSES

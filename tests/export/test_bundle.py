"""Export verifies the files that it writes."""

import pytest

from nas_core import JobOptions
from nas_core.export import bundle
from nas_core.export.onnx_graph import to_onnx
from nas_core.networks.backbones import build_whitened_convnet
from nas_core.nn.network import Network
from nas_core.planning.planner import make_plan
from tests.planning.test_planner import LAPTOP_PROFILE


def test_an_onnx_model_that_differs_from_the_network_is_rejected(
    shapes_data, tmp_path, monkeypatch
):
    blueprint = build_whitened_convnet((16, 16), 3, 4)

    def export_other_weights(network, metadata):
        return to_onnx(Network(blueprint), metadata)

    monkeypatch.setattr(bundle, "to_onnx", export_other_weights)
    plan = make_plan(shapes_data.report, JobOptions(), LAPTOP_PROFILE)
    with pytest.raises(bundle.ExportMismatchError):
        bundle.export_bundle(Network(blueprint), shapes_data, tmp_path, plan)

"""Measures the latency that a blueprint will have once exported, without training it."""

import torch

from nas_core.data.packed import PackedDataset
from nas_core.export.bundle import get_latency_size
from nas_core.export.onnx_graph import to_onnx
from nas_core.inference.latency import measure_latency
from nas_core.inference.metadata import create_metadata
from nas_core.inference.predictor import Predictor
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.network import Network
from nas_core.schema.plan import LatencyReference

PROFILING_SECONDS = 0.03
"""How long each blueprint is timed for."""


class LatencyProfiler:
    """Maps a blueprint to its latency in milliseconds, and caches the results."""

    def __init__(self, data: PackedDataset, reference: LatencyReference | None) -> None:
        self._data = data
        self._reference = reference
        self._latency_by_signature: dict[str, float] = {}

    def __call__(self, blueprint: Blueprint) -> float:
        signature = blueprint.signature
        if signature not in self._latency_by_signature:
            self._latency_by_signature[signature] = self._measure(blueprint)
        return self._latency_by_signature[signature]

    def _measure(self, blueprint: Blueprint) -> float:
        with torch.random.fork_rng(devices=[]):  # Initialization must not advance training's RNG.
            model = to_onnx(Network(blueprint), create_metadata(self._data.manifest))
        predictor = Predictor(model, threads=1)
        latency = measure_latency(
            predictor, get_latency_size(self._data), PROFILING_SECONDS, self._reference
        )
        return latency.milliseconds

"""A latency lookup table: what each candidate operation of a supernet adds to the latency."""

from collections.abc import Sequence
from functools import partial
from typing import get_args

import numpy as np

from nas_core.export.onnx_graph import subgraph_to_onnx
from nas_core.inference.latency import measure_median_ms
from nas_core.inference.session import open_session
from nas_core.networks.blueprint import Blueprint, Node
from nas_core.networks.cells import Space, format_edge_group, is_inside_primitive
from nas_core.networks.genotypes import EDGES_PER_NODE
from nas_core.networks.operations import Mixed, Zero
from nas_core.networks.primitives import EdgeForm
from nas_core.nn.network import Network

SECONDS_PER_ENTRY = 0.003


def measure_latency_table(
    supernet: Network, space: Space, area_ratio: float
) -> dict[str, list[float]]:
    """Return the expected milliseconds of each candidate operation, by edge.

    An entry is the sum over all cells, times the probability that the derived cell keeps the
    edge. `area_ratio` is the area of the image that latency is measured on, over that of the
    supernet's input.
    """
    blueprint = supernet.blueprint
    latency_cache: dict[object, float] = {}
    table: dict[str, np.ndarray] = {}
    for node in blueprint.nodes:
        if not (isinstance(node.operation, Mixed) and node.group):
            continue
        input_id = _find_edge_input(blueprint, node)
        latencies = []
        for output_id in node.inputs:
            nodes = _list_nodes_between(blueprint, input_id, output_id)
            key = (blueprint.shapes[input_id], tuple(member.operation for member in nodes))
            if key not in latency_cache:
                latency_cache[key] = _measure_subgraph_ms(supernet, input_id, nodes)
            latencies.append(latency_cache[key])
        table[node.group] = table.get(node.group, 0) + area_ratio * np.array(latencies)
    # A cell's node has as many incoming edges as its index.
    keep_probabilities = {
        format_edge_group(cell_kind, node_index, source_index): EDGES_PER_NODE / node_index
        for cell_kind in get_args(EdgeForm)
        for node_index, source_index in space.edges()
    }
    return {group: (keep_probabilities[group] * row).tolist() for group, row in table.items()}


def _find_edge_input(blueprint: Blueprint, mixed_node: Node) -> str:
    """Return the id of the node that an edge reads: the nearest ancestor outside a primitive."""
    node_id = mixed_node.inputs[0]
    while is_inside_primitive(node_id):
        node_id = blueprint.by_id[node_id].inputs[0]
    return node_id


def _list_nodes_between(blueprint: Blueprint, input_id: str, output_id: str) -> list[Node]:
    """Return the nodes after `input_id` that compute `output_id`, in topological order."""
    if output_id == input_id:
        return []
    node = blueprint.by_id[output_id]
    ancestors = [
        ancestor
        for parent_id in node.inputs
        for ancestor in _list_nodes_between(blueprint, input_id, parent_id)
    ]
    return [*dict.fromkeys(ancestors), node]


def _measure_subgraph_ms(network: Network, input_id: str, nodes: Sequence[Node]) -> float:
    if not nodes or isinstance(nodes[0].operation, Zero):  # An identity or a dropped edge is free.
        return 0.0
    session = open_session(subgraph_to_onnx(network, input_id, nodes), threads=1)
    inputs = {"image": np.ones((1, *network.blueprint.shapes[input_id]), np.float32)}
    return measure_median_ms(partial(session.run, None, inputs), SECONDS_PER_ENTRY)

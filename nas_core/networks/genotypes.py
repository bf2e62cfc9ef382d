"""Genotypes: derived from architecture weights, sampled at random, or as an upper bound."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from random import Random

from nas_core.networks import operations as ops
from nas_core.networks.cells import (
    Choice,
    Genotype,
    Space,
    format_edge_group,
    format_node_group,
    get_edge_form,
)
from nas_core.networks.draft import Draft
from nas_core.networks.primitives import (
    NONE_PRIMITIVE,
    SKIP_PRIMITIVES,
    Edge,
    EdgeForm,
    get_primitive,
)

EDGES_PER_NODE = 2
ArchitectureWeights = Mapping[str, Sequence[float]]
"""For each group of `Mixed` nodes, a weight for each choice. They sum to one."""


def derive_genotype(
    space: Space, kinds: Iterable[str], weights: ArchitectureWeights, max_skip_count: int | None
) -> Genotype:
    """Keep each node's two best edges, each with its best operation other than `none`.

    While a cell has more than `max_skip_count` skip connections, the weakest is replaced.
    """
    return {kind: _derive_cell(space, kind, weights, max_skip_count) for kind in kinds}


def _derive_cell(
    space: Space, kind: str, weights: ArchitectureWeights, max_skip_count: int | None
) -> tuple[tuple[Choice, ...], ...]:
    scores = _score_choices(space, kind, weights)
    while True:
        cell = {node: _select_best_edges(node_scores) for node, node_scores in scores.items()}
        skips = [
            (node, choice)
            for node, choices in cell.items()
            for choice in choices
            if choice.operation in SKIP_PRIMITIVES
        ]
        replaceable_skips = {
            (node, skip): scores[node][skip]
            for node, skip in skips
            if any(other.source == skip.source and other != skip for other in scores[node])
        }
        if max_skip_count is None or len(skips) <= max_skip_count or not replaceable_skips:
            return tuple(cell.values())
        node, weakest_skip = min(replaceable_skips, key=replaceable_skips.__getitem__)
        del scores[node][weakest_skip]


def _score_choices(
    space: Space, kind: str, weights: ArchitectureWeights
) -> dict[int, dict[Choice, float]]:
    """Return, by node, the score of every candidate on its incoming edges."""
    scores: dict[int, dict[Choice, float]] = {}
    for node, source in space.edges():
        choices = space.get_choices(kind, source)
        edge_weights = weights.get(format_node_group(kind, node), [1.0] * node)
        # The mean weight is inversely proportional to the number of choices, so scale by it.
        scale = len(choices) * edge_weights[source]
        choice_weights = weights[format_edge_group(kind, node, source)]
        for name, weight in zip(choices, choice_weights, strict=True):
            if name != NONE_PRIMITIVE:
                scores.setdefault(node, {})[Choice(name, source)] = weight * scale
    return scores


def _select_best_edges(scores: dict[Choice, float]) -> tuple[Choice, ...]:
    best_by_source: dict[int, Choice] = {}
    for choice in sorted(scores, key=scores.__getitem__, reverse=True):
        best_by_source.setdefault(choice.source, choice)
    best_edges = list(best_by_source.values())[:EDGES_PER_NODE]
    return tuple(sorted(best_edges, key=lambda choice: choice.source))


def count_skips(cell: Iterable[Iterable[Choice]]) -> int:
    """Return the number of skip connections in one cell of a genotype."""
    return sum(choice.operation in SKIP_PRIMITIVES for node in cell for choice in node)


def sample_genotype(space: Space, kinds: Iterable[str], rng: Random) -> Genotype:
    """Sample every node of every kind of cell uniformly."""
    nodes = range(2, space.nodes + 2)
    return {
        kind: tuple(sample_node_edges(space, kind, node, rng) for node in nodes) for kind in kinds
    }


def sample_node_edges(space: Space, kind: str, node: int, rng: Random) -> tuple[Choice, ...]:
    """Sample a node's sources and their operations uniformly."""
    sources = sorted(rng.sample(range(node), EDGES_PER_NODE))
    return tuple(
        Choice(rng.choice(_list_derivable_operations(space, kind, source)), source)
        for source in sources
    )


def find_largest_genotype(space: Space, kinds: Iterable[str], channels: int) -> Genotype:
    """Return the genotype with the most parameters: if it is within a limit, all are."""

    def find_largest_edges(kind: str, node: int) -> tuple[Choice, ...]:
        parameter_counts: dict[Choice, float] = {}
        for source in range(node):
            form = get_edge_form(kind, source)
            for name in _list_derivable_operations(space, kind, source):
                parameter_counts[Choice(name, source)] = _count_parameters(name, form, channels)
        return _select_best_edges(parameter_counts)

    nodes = range(2, space.nodes + 2)
    return {kind: tuple(find_largest_edges(kind, node) for node in nodes) for kind in kinds}


def _list_derivable_operations(space: Space, kind: str, source: int) -> list[str]:
    return [name for name in space.get_choices(kind, source) if name != NONE_PRIMITIVE]


@cache
def _count_parameters(name: str, form: EdgeForm, channels: int) -> int:
    """Count a primitive's parameters, plus a constant that is the same for all primitives."""
    draft = Draft(ops.Image(8, 8))
    edge = Edge(channels, form, affine=True, group_norm=False)
    output_id = get_primitive(name).write(draft, draft.add(ops.Conv(channels, 1)), edge)
    draft.chain(output_id, ops.GlobalPool("average"), ops.Linear(1))
    return draft.finish().parameters

"""The one description of a network: a graph of typed nodes in topological order."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, cast

from nas_core.core.errors import InputError
from nas_core.core.serialization import ByKind, Format, from_json
from nas_core.networks.operations import Image, Mixed, Operation, Shape, Whiten
from nas_core.networks.tasks import NETWORK_TASKS, TaskName, find_task_by_head

BLUEPRINT_FORMAT = Format("architecture")
MAX_NODE_COUNT = 50_000
MAX_CHANNELS = 1 << 16
_NODE_ID_PATTERN = re.compile(r"[\w-]{1,100}")


@dataclass(frozen=True)
class Node:
    """An operation, applied to the outputs of the nodes whose ids are `inputs`."""

    id: str
    operation: Annotated[Operation, ByKind()]
    inputs: tuple[str, ...] = ()
    group: str | None = None
    """Nodes that share a group mutate together, and a `ConvBnRelu` without one is never a
    mutation's target. `Mixed` nodes that share a group share their mixing weights."""


@dataclass(frozen=True)
class Blueprint:
    """An immutable graph, validated on construction, from the image node to the head."""

    nodes: tuple[Node, ...]
    version: int = BLUEPRINT_FORMAT.version

    def __post_init__(self) -> None:
        if not 2 <= len(self.nodes) <= MAX_NODE_COUNT:
            raise InputError(
                f"An architecture must have from 2 to {MAX_NODE_COUNT:,} nodes, "
                f"got {len(self.nodes):,}."
            )
        output_shape = self.shapes[self.nodes[-1].id]  # Validates every node.
        NETWORK_TASKS[self.task].validate_network(self.image, output_shape)

    @classmethod
    def from_json(cls, value: object) -> "Blueprint":
        """Parse and validate a stored architecture."""
        if isinstance(value, dict):
            value = BLUEPRINT_FORMAT.upgrade(value)
        return from_json(cls, value, "architecture")

    @cached_property
    def by_id(self) -> dict[str, Node]:
        """The nodes by id, in order."""
        return {node.id: node for node in self.nodes}

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The shape of each node's output, by id."""
        shapes: dict[str, Shape] = {}
        for node in self.nodes:
            try:
                self._validate_connections(node, shapes)
                shape = node.operation.infer_shape([shapes[source] for source in node.inputs])
                _validate_shape(shape)
            except InputError as error:
                message = f"The architecture's node {node.id!r:.80} is invalid: {error}."
                raise InputError(message) from None
            shapes[node.id] = shape
        return shapes

    def _validate_connections(self, node: Node, earlier_nodes: Mapping[str, Shape]) -> None:
        operation = node.operation
        if not _NODE_ID_PATTERN.fullmatch(node.id):
            raise InputError("id must be 1 to 100 letters, digits, _ and -")
        if node.id in earlier_nodes:
            raise InputError("id must be unique")
        for source in node.inputs:
            if source not in earlier_nodes:
                raise InputError(f"inputs must be ids of earlier nodes, got {source!r:.80}")
        if len(node.inputs) not in operation.arity:
            minimum, maximum = operation.arity[0], operation.arity[-1]
            allowed = minimum if minimum == maximum else f"from {minimum} to {maximum}"
            raise InputError(f"the number of inputs must be {allowed}, got {len(node.inputs)}")
        if isinstance(operation, Image) != (node is self.nodes[0]):
            raise InputError(
                f"the first node, and no other, must be the image, got kind {operation.kind!r}"
            )
        if operation.is_head != (node is self.nodes[-1]):
            raise InputError(
                f"the last node, and no other, must be a linear head, got kind {operation.kind!r}"
            )
        if isinstance(operation, Whiten) and node.inputs != (self.nodes[0].id,):
            raise InputError(f"its input must be the image node, got {node.inputs[0]!r}")

    def get_input_shapes(self, node: Node) -> list[Shape]:
        """Return the shapes of `node`'s inputs."""
        return [self.shapes[source] for source in node.inputs]

    @cached_property
    def consumer_counts(self) -> Counter[str]:
        """The number of times that each node's output is used as an input, by id."""
        return Counter(source for node in self.nodes for source in node.inputs)

    def get_exclusive_producer(self, node: Node) -> Operation | None:
        """Return the operation that produces `node`'s input, if `node` is its only consumer."""
        source = node.inputs[0]
        return self.by_id[source].operation if self.consumer_counts[source] == 1 else None

    @property
    def image(self) -> Image:
        """The input operation."""
        return cast(Image, self.nodes[0].operation)

    @property
    def classes(self) -> int:
        """The number of classes."""
        return self.shapes[self.nodes[-1].id].channels

    @cached_property
    def task(self) -> TaskName:
        """The task's name. It is derived from the head, and is not stored."""
        return find_task_by_head(self.nodes[-1].operation)

    @cached_property
    def is_supernet(self) -> bool:
        """Whether it has `Mixed` nodes."""
        return any(isinstance(node.operation, Mixed) for node in self.nodes)

    @cached_property
    def stride(self) -> int:
        """The largest downsampling factor. A segmenter's input sides must be multiples of it."""
        return max(self.image.height // shape.height for shape in self.shapes.values())

    @property
    def size(self) -> tuple[int, int]:
        """The input's height and width."""
        return self.image.height, self.image.width

    @cached_property
    def parameters(self) -> int:
        """The number of parameters."""
        return sum(
            node.operation.count_parameters(self.get_input_shapes(node)) for node in self.nodes
        )

    @cached_property
    def multiply_adds(self) -> int:
        """The multiply-adds of predicting one image, including any flipped view."""
        per_view = sum(
            node.operation.count_multiply_adds(self.get_input_shapes(node)) for node in self.nodes
        )
        return 2 * per_view if self.image.both_ways else per_view

    @cached_property
    def signature(self) -> str:
        """A digest that is equal for blueprints that differ only in their ids and groups."""
        digests: dict[str, str] = {}
        for node in self.nodes:
            # The field values include `kind`, so no Python name affects the digest.
            field_values = list(vars(node.operation).values())
            description = repr((field_values, [digests[source] for source in node.inputs]))
            digests[node.id] = hashlib.sha256(description.encode()).hexdigest()
        return digests[self.nodes[-1].id]

    def with_operations(self, operations: Mapping[str, Operation]) -> "Blueprint":
        """Return a copy with the operations of some nodes replaced, by id."""
        return Blueprint(_replace_operations(self.nodes, operations))

    def with_flip_tta(self, enabled: bool = True) -> "Blueprint":
        """Return a copy with horizontal-flip test-time augmentation switched on or off."""
        return self.with_operations({self.nodes[0].id: replace(self.image, both_ways=enabled)})

    def replace_node(
        self, node_id: str, nodes: Sequence[Node], operations: Mapping[str, Operation] | None = None
    ) -> "Blueprint":
        """Return a copy with `nodes` in place of one node, whose consumers read the last of them.

        `operations` replaces those of later nodes, which may be invalid with their new input.
        """
        index = list(self.by_id).index(node_id)
        later_nodes = []
        for node in _replace_operations(self.nodes[index + 1 :], operations or {}):
            inputs = tuple(nodes[-1].id if source == node_id else source for source in node.inputs)
            later_nodes.append(replace(node, inputs=inputs))
        return Blueprint((*self.nodes[:index], *nodes, *later_nodes))

    def adapt_to_dataset(self, image: Image, class_count: int) -> "Blueprint":
        """Return a copy with the input and the head for another dataset of the same task."""
        head = NETWORK_TASKS[self.task].make_head(class_count)
        return self.with_operations({self.nodes[0].id: image, self.nodes[-1].id: head})


def _validate_shape(shape: Shape) -> None:
    if not 1 <= shape.channels <= MAX_CHANNELS:
        raise InputError(f"channels must be from 1 to {MAX_CHANNELS:,}, got {shape.channels}")
    if min(shape) < 1:
        raise InputError(
            f"its output must be at least 1×1, got {shape.height}×{shape.width}. Use a larger image"
        )


def _replace_operations(
    nodes: Sequence[Node], operations: Mapping[str, Operation]
) -> tuple[Node, ...]:
    return tuple(
        replace(node, operation=operations[node.id]) if node.id in operations else node
        for node in nodes
    )

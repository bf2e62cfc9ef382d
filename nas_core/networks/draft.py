"""A builder that assembles a blueprint one node at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from nas_core.networks import operations as ops
from nas_core.networks.blueprint import Blueprint, Node


class Draft:
    """A blueprint under construction. Its first node has the id "image"."""

    def __init__(self, image: ops.Image) -> None:
        self.last = "image"
        """The id that `add` returned most recently."""
        self._nodes = {"image": Node("image", image)}
        self._shapes = {"image": image.infer_shape([])}
        self._shared_ids: dict[tuple[ops.Operation, tuple[str, ...]], str] = {}
        self._id_prefix = ""
        self._id_counter = 0

    def add(self, operation: ops.Operation, *inputs: str, group: str | None = None) -> str:
        """Add a node that reads `inputs`, by default the last node, and return its id.

        Adding a shareable operation again with the same inputs returns the existing node's id.
        """
        inputs = inputs or (self.last,)
        self._id_counter += 1
        self.last = f"{self._id_prefix}{operation.kind}{self._id_counter}"
        if operation.is_shareable:
            self.last = self._shared_ids.setdefault((operation, inputs), self.last)
        self._nodes.setdefault(self.last, Node(self.last, operation, inputs, group))
        self._shapes[self.last] = operation.infer_shape([self._shapes[source] for source in inputs])
        return self.last

    def chain(self, source: str, *operations: ops.Operation) -> str:
        """Add `operations` in sequence after `source`, and return the last id."""
        for operation in operations:
            source = self.add(operation, source)
        return source

    def shape(self, node_id: str) -> ops.Shape:
        """Return the shape of a node's output."""
        return self._shapes[node_id]

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Prefix new ids with `name`, and number them independently of the rest of the draft.

        A derived network's nodes thus have the supernet's ids, and can inherit its weights.
        """
        outer_prefix = self._id_prefix
        outer_counter = self._id_counter
        self._id_prefix = f"{outer_prefix}{name}-"
        self._id_counter = 0
        try:
            yield
        finally:
            self._id_prefix = outer_prefix
            self._id_counter = outer_counter

    def finish(self) -> Blueprint:
        """Return the blueprint, without the nodes that the last one does not depend on."""
        required_ids = {self.last}
        for node in reversed(self._nodes.values()):
            if node.id in required_ids:
                required_ids.update(node.inputs)
        return Blueprint(tuple(node for node in self._nodes.values() if node.id in required_ids))

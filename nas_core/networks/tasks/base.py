"""The interface that each task implements for blueprints and search spaces."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

from nas_core.networks.operations import Image, Operation, Shape

EdgeForm = Literal["normal", "down", "up"]
"""Whether an edge, or a cell, keeps, halves or doubles the resolution."""


class NetworkTask(ABC):
    """What a task requires of a network's head and of a search space."""

    backbones: ClassVar[tuple[str, ...]]
    """The values of `space.backbone` that are for this task."""
    default_node_count: ClassVar[int]
    """The default of `space.nodes`."""

    @abstractmethod
    def owns_head(self, head: Operation) -> bool:
        """Return whether a network that ends in `head` is for this task."""

    @abstractmethod
    def make_pooling(self, reduce: Literal["average", "max"]) -> tuple[Operation, ...]:
        """Return the operations between a backbone's last feature map and the head."""

    @abstractmethod
    def make_head(self, class_count: int) -> Operation:
        """Return the network's last operation."""

    @abstractmethod
    def validate_network(self, image: Image, output_shape: Shape) -> None:
        """Raise `InputError` unless the network's input and output suit the task."""

    @abstractmethod
    def validate_space(self, cells: int | tuple[EdgeForm, ...] | None, stem: str | None) -> None:
        """Raise `InputError` unless `space.cells` and `space.stem` suit the task."""

    @abstractmethod
    def list_cell_kinds(self, cells: tuple[EdgeForm, ...]) -> list[EdgeForm]:
        """Return, sorted, the kinds of cell in a network whose layout has `cells`."""

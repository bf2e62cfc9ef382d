"""Classification networks: a fixed input size, and one logit per class."""

from typing import Literal

from nas_core.core.errors import InputError
from nas_core.networks.operations import GlobalPool, Image, Linear, Operation, Shape
from nas_core.networks.tasks.base import EdgeForm, NetworkTask


class ClassificationNetworks(NetworkTask):
    """The head is a linear layer on globally pooled features."""

    backbones = ("classifier",)
    default_node_count = 4

    def owns_head(self, head: Operation) -> bool:
        return isinstance(head, Linear) and not head.per_pixel

    def make_pooling(self, reduce: Literal["average", "max"]) -> tuple[Operation, ...]:
        return (GlobalPool(reduce),)

    def make_head(self, class_count: int) -> Operation:
        return Linear(class_count)

    def validate_network(self, image: Image, output_shape: Shape) -> None:
        if image.scale is not None:
            raise InputError(
                "The image node's scale must be null unless the head is per_pixel, "
                f"got {image.scale}."
            )

    def validate_space(self, cells: int | tuple[EdgeForm, ...] | None, stem: str | None) -> None:
        if isinstance(cells, tuple) and "up" in cells:
            raise InputError(
                f"For classification, space.cells must list only 'normal' and 'down', "
                f"got {list(cells)}."
            )

    def list_cell_kinds(self, cells: tuple[EdgeForm, ...]) -> list[EdgeForm]:
        return sorted(set(cells))

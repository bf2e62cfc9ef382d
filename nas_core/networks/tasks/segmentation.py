"""Segmentation networks: an input of any size, and one logit per class and pixel."""

from typing import Literal

from nas_core.core.errors import InputError
from nas_core.networks.operations import Image, Linear, Operation, Shape
from nas_core.networks.tasks.base import EdgeForm, NetworkTask

MAX_DOWN_CELLS = 6


class SegmentationNetworks(NetworkTask):
    """The head is a per-pixel linear layer at the input's resolution."""

    backbones = ("u", "fcn")
    default_node_count = 3

    def owns_head(self, head: Operation) -> bool:
        return isinstance(head, Linear) and head.per_pixel

    def make_pooling(self, reduce: Literal["average", "max"]) -> tuple[Operation, ...]:
        return ()

    def make_head(self, class_count: int) -> Operation:
        return Linear(class_count, per_pixel=True)

    def validate_network(self, image: Image, output_shape: Shape) -> None:
        if image.scale is None:
            raise InputError("With a per_pixel head, the image node must have a scale, got null.")
        if image.both_ways:
            raise InputError("For segmentation, the image node's both_ways must be false.")
        if output_shape[1:] != (image.height, image.width):
            raise InputError(
                f"A per_pixel head must have the image's size, {image.height}×{image.width}, "
                f"got {output_shape.height}×{output_shape.width}."
            )

    def validate_space(self, cells: int | tuple[EdgeForm, ...] | None, stem: str | None) -> None:
        if cells not in (None, *range(1, MAX_DOWN_CELLS + 1)):
            received = list(cells) if isinstance(cells, tuple) else cells
            raise InputError(
                f"For segmentation, space.cells must be from 1 to {MAX_DOWN_CELLS} Down cells, "
                f"got {received}."
            )
        if stem:
            raise InputError(f"space.stem is only for classification, got {stem!r}.")

    def list_cell_kinds(self, cells: tuple[EdgeForm, ...]) -> list[EdgeForm]:
        return ["down", "up"]

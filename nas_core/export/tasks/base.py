"""The interface that each task implements for export."""

from abc import ABC, abstractmethod
from typing import ClassVar

from onnx import ValueInfoProto
from torch import Tensor

from nas_core.core.onnx_builder import GraphBuilder
from nas_core.data.decoding import Size
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.network import Network


class ExportTask(ABC):
    """A task's pre- and post-processing, in torch and in ONNX. The two must be equivalent.

    The torch `Model` resizes to `get_resized_size`, computes the logits, and calls `postprocess`.
    Its padding and test-time augmentation are in `nas_core.nn.tasks`, because validation uses them
    too. `add_onnx_operators` writes all of these steps.
    """

    verification_image_count: ClassVar[int]
    """How many validation images the two forms are compared on before a job succeeds."""

    @abstractmethod
    def get_latency_image_size(self, median_size: Size) -> Size:
        """Return the input size to measure latency at, given the dataset's median image size."""

    @abstractmethod
    def get_resized_size(self, blueprint: Blueprint, image_size: Size) -> Size:
        """Return the size that an image of `image_size` is resized to for the network."""

    @abstractmethod
    def postprocess(self, logits: Tensor, image_size: Size) -> Tensor:
        """Return the model's output for the network's `logits` on images of `image_size`."""

    @abstractmethod
    def add_onnx_operators(self, graph: GraphBuilder, network: Network, images: str) -> None:
        """Append all operators from the uint8 input `images` to the model's output."""

    @abstractmethod
    def describe_onnx_output(self, blueprint: Blueprint) -> ValueInfoProto:
        """Return the name, type and shape of the model's output."""

"""The interface through which the planner makes task-specific decisions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

from nas_core.data.decoding import Size
from nas_core.networks.blueprint import Blueprint
from nas_core.networks.cells import Layout
from nas_core.networks.operations import Image
from nas_core.networks.spaces import SpaceDescription
from nas_core.schema.options import JobOptions, Metric
from nas_core.schema.plan import Recipe
from nas_core.schema.reports import DatasetReport

STRONG_AUGMENTATION_MIN_EPOCHS = 25


class ScalingRules(NamedTuple):
    """How a task divides compute between the network, the batch size and the step count."""

    macs_per_training_image: int
    """The compute-optimal ratio of a network's multiply-adds to the images that it trains on."""
    target_step_count: int
    max_batch_size: int
    step_budget_batch_size: int
    """The batch size of a job that is counted in steps."""
    relative_sample_cost: int
    """How many small images load a device as much as one of this task's samples."""


class BackboneConfig(NamedTuple):
    """Selects one member of a task's family of from-scratch networks."""

    width: int
    deep: bool = False
    drop_block: bool = False
    lean: bool = False
    """Whether to use the low-latency variant."""


class SupernetSize(NamedTuple):
    """Upper bounds on a supernet, with its batch size."""

    cell_count: int
    channels: int
    batch_size: int
    input_fraction: float
    """Of the final network's input height and width."""


class TaskRules(ABC):
    """A task's planning rules. Subclasses are stateless."""

    scaling: ClassVar[ScalingRules]
    default_metric: ClassVar[Metric]
    imbalanced_metric: ClassVar[Metric]
    rejected_options: ClassVar[Mapping[str, str]]
    """For each option that does not apply to the task, the error message."""
    min_fitness_images: ClassVar[int]
    label_smoothing: ClassVar[float]
    supports_flip_tta: ClassVar[bool]
    trains_on_whole_images: ClassVar[bool]
    """Whether training and inference inputs cover the same area. Progressive resizing and layers
    with global pooling require it."""
    min_epochs_to_grow: ClassVar[float]
    head_rate_factor: ClassVar[float]
    """When fine-tuning, the head's learning rate relative to the backbone's."""
    recommends_pretraining: ClassVar[bool]
    supernet_sizes: ClassVar[tuple[SupernetSize, ...]]
    """In descending order."""
    single_path_batch_sizes: ClassVar[tuple[int, ...]]
    """For a supernet that runs one path per step, in descending order."""

    @abstractmethod
    def is_imbalanced(self, data: DatasetReport) -> bool:
        """Return whether `default_metric` would hide poor results on rare classes."""

    @abstractmethod
    def choose_input(self, data: DatasetReport, multiply_adds: float, options: JobOptions) -> Image:
        """Return the input of a network with `multiply_adds`.

        Pixels compete with channels for compute, so the resolution grows slowly with it.
        """

    @abstractmethod
    def get_read_size(self, data: DatasetReport, image: Image) -> Size:
        """Return the size at which stored rows are read for a network with the input `image`."""

    @abstractmethod
    def describe_input(self, image: Image) -> str:
        """Return a phrase such as 'at 32×32 pixels'."""

    @abstractmethod
    def get_relative_image_cost(self, network: Blueprint) -> float:
        """Return the cost of one whole image, comparable among the networks of one dataset."""

    @abstractmethod
    def count_inputs_per_image(self, data: DatasetReport, image: Image) -> float:
        """Return how many inputs of the size of `image` cover the dataset's median image."""

    @abstractmethod
    def get_batch_size_limit(self, epoch_size: float) -> int:
        """Return the upper bound on a planned batch size."""

    @abstractmethod
    def add_augmentation(self, recipe: Recipe, image: Image, epochs: float) -> Recipe:
        """Return `recipe` with the augmentation that suits a run of `epochs`."""

    @abstractmethod
    def build_backbone(self, image: Image, class_count: int, config: BackboneConfig) -> Blueprint:
        """Return a network to train from scratch."""

    @abstractmethod
    def build_smallest_backbone(
        self, image: Image, class_count: int, options: JobOptions, lean: bool
    ) -> Blueprint:
        """Return the from-scratch network with the fewest parameters."""

    @abstractmethod
    def adapt_architecture(self, original: Blueprint, data: DatasetReport) -> Blueprint:
        """Return `original` with its input and head adapted to `data`.

        Its depth suits its original input size, so the new input stays close to that size.
        """

    @abstractmethod
    def list_fine_tuning_inputs(
        self, data: DatasetReport, multiply_adds: float, options: JobOptions, stride: int
    ) -> list[Image]:
        """Return the possible inputs of a pretrained backbone with `stride`, largest first."""

    @abstractmethod
    def iterate_cell_layouts(
        self,
        data: DatasetReport,
        multiply_adds: float,
        options: JobOptions,
        space: SpaceDescription,
    ) -> Iterator[Layout]:
        """Yield the layouts that found cells may be stacked into, largest first."""

    @abstractmethod
    def get_cell_input_multiple(self, depth: int) -> int:
        """Return what the input sides of a cell network of `depth` must be multiples of."""

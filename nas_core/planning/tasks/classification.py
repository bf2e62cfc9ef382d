"""Planning rules for classification."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

from nas_core.core.errors import InputError
from nas_core.data.decoding import Size
from nas_core.networks.backbones import build_whitened_convnet
from nas_core.networks.blueprint import Blueprint
from nas_core.networks.cells import Layout, Stem, make_cell_sequence
from nas_core.networks.operations import Image
from nas_core.networks.spaces import SpaceDescription
from nas_core.planning.sizing import MIN_WIDTH, get_equivalent_side, scale_to_side
from nas_core.planning.tasks.base import (
    STRONG_AUGMENTATION_MIN_EPOCHS,
    BackboneConfig,
    ScalingRules,
    SupernetSize,
    TaskRules,
)
from nas_core.schema.options import JobOptions
from nas_core.schema.plan import Recipe
from nas_core.schema.reports import DatasetReport

IMBALANCE_RATIO = 3.0
"""From this ratio of the largest class to the smallest, accuracy hides the small classes."""
MIXUP_MIN_EPOCHS = 150
PLAIN_STEM_MIN_MACS = 4e8
FINE_TUNING_SIDES = (224, 192, 160, 128, 96, 64, 32)
MAX_FINE_TUNING_UPSCALING = 4
"""Pretrained filters expect the scale of photographs, so small images are upscaled."""

# fmt: off
_CELL_COUNTS_AND_CHANNELS = [
    (20, 48), (14, 48), (8, 48), (5, 48), (5, 32), (4, 32),
    (3, 32), (5, 16), (3, 16), (3, 12), (3, 8), (3, 4), (1, 4),
]
# fmt: on


class ClassificationRules(TaskRules):
    """Networks take whole, resized images."""

    scaling = ScalingRules(
        macs_per_training_image=160,
        target_step_count=800,
        max_batch_size=256,
        step_budget_batch_size=64,
        relative_sample_cost=1,
    )
    default_metric = "accuracy"
    imbalanced_metric = "balanced_accuracy"
    rejected_options: ClassVar[Mapping[str, str]] = {
        "crop": "crop is for segmentation. For classification, set resolution."
    }
    min_fitness_images = 256
    label_smoothing = 0.2
    supports_flip_tta = True
    trains_on_whole_images = True
    min_epochs_to_grow = 60
    """At 14 and at 28 epochs, the steps that new layers cost were worth more than the layers."""
    head_rate_factor = 10.0
    """A new head starts from random weights, and must be learned within a few hundred steps."""
    recommends_pretraining = True
    supernet_sizes = (
        SupernetSize(8, 16, 64, 1),
        SupernetSize(5, 16, 64, 1),
        SupernetSize(3, 16, 64, 1),
        SupernetSize(3, 16, 32, 1),
        SupernetSize(3, 16, 16, 1),
        SupernetSize(3, 16, 16, 0.5),
        SupernetSize(3, 16, 8, 0.5),
    )
    single_path_batch_sizes = (128, 64, 32, 16)

    def is_imbalanced(self, data: DatasetReport) -> bool:
        train_counts = data.class_counts["train"]
        # A class without validation images, such as one stray file, cannot affect the metric.
        count_pairs = zip(train_counts, data.class_counts["val"], strict=True)
        counts = [train_count for train_count, val_count in count_pairs if val_count]
        counts = counts or train_counts
        return max(counts) >= IMBALANCE_RATIO * min(counts)

    def choose_input(self, data: DatasetReport, multiply_adds: float, options: JobOptions) -> Image:
        side = options.resolution or max(32.0, 32 * (multiply_adds / 1e7) ** 0.4)
        allow_upscaling = bool(options.resolution)
        return Image(*scale_to_side(data.stored_size, side, allow_upscaling))

    def get_read_size(self, data: DatasetReport, image: Image) -> Size:
        return image.height, image.width

    def describe_input(self, image: Image) -> str:
        return f"at {image.width}×{image.height} pixels"

    def get_relative_image_cost(self, network: Blueprint) -> float:
        return network.multiply_adds

    def count_inputs_per_image(self, data: DatasetReport, image: Image) -> float:
        return 1

    def get_batch_size_limit(self, epoch_size: float) -> int:
        return round(epoch_size)

    def add_augmentation(self, recipe: Recipe, image: Image, epochs: float) -> Recipe:
        is_strong = epochs >= STRONG_AUGMENTATION_MIN_EPOCHS
        side = min(image.height, image.width)
        return replace(
            recipe,
            shift=max(1, round(side / (10 if is_strong else 16))),
            cutout=round(side * 0.3) if is_strong else 0,
            mixup=0.2 if epochs >= MIXUP_MIN_EPOCHS else 0.0,
        )

    def build_backbone(self, image: Image, class_count: int, config: BackboneConfig) -> Blueprint:
        size = image.height, image.width
        return build_whitened_convnet(
            size, class_count, config.width, config.deep, config.drop_block, config.lean
        )

    def build_smallest_backbone(
        self, image: Image, class_count: int, options: JobOptions, lean: bool
    ) -> Blueprint:
        size = image.height, image.width
        if not options.resolution:  # A smaller input needs fewer stages, so fewer parameters.
            size = scale_to_side(size, 32)
        return build_whitened_convnet(size, class_count, MIN_WIDTH, lean=lean)

    def adapt_architecture(self, original: Blueprint, data: DatasetReport) -> Blueprint:
        size = scale_to_side(data.stored_size, 1.5 * get_equivalent_side(original.size))
        try:
            return original.adapt_to_dataset(Image(*size), len(data.classes))
        except InputError:  # The images are too small for its pooling layers: upscale them.
            return original.adapt_to_dataset(Image(*original.size), len(data.classes))

    def list_fine_tuning_inputs(
        self, data: DatasetReport, multiply_adds: float, options: JobOptions, stride: int
    ) -> list[Image]:
        if options.resolution:
            sides = [options.resolution]
        else:
            max_side = MAX_FINE_TUNING_UPSCALING * get_equivalent_side(data.stored_size)
            sides = [side for side in FINE_TUNING_SIDES if side <= max_side]
        return [
            Image(*scale_to_side(data.stored_size, side, allow_upscaling=True))
            for side in sides or FINE_TUNING_SIDES[-1:]
        ]

    def iterate_cell_layouts(
        self,
        data: DatasetReport,
        multiply_adds: float,
        options: JobOptions,
        space: SpaceDescription,
    ) -> Iterator[Layout]:
        image = self.choose_input(data, multiply_adds, options)
        side = min(image.height, image.width)
        stem: Stem
        if multiply_adds >= PLAIN_STEM_MIN_MACS:
            stem = "strided" if side >= 64 else "plain"
        else:
            stem = "whitened" if side >= 24 else "plain"
        for cell_count, channels in _CELL_COUNTS_AND_CHANNELS:
            yield Layout(
                image=image,
                channels=space.channels or channels,
                cells=space.cell_kinds or make_cell_sequence(cell_count),
                stem=space.stem or stem,
            )

    def get_cell_input_multiple(self, depth: int) -> int:
        return 1

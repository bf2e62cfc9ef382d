"""Planning rules for semantic segmentation."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

from nas_core.data.decoding import Size, quantize_scale, scale_size
from nas_core.networks.backbones import build_u_net
from nas_core.networks.blueprint import Blueprint
from nas_core.networks.cells import Layout
from nas_core.networks.operations import Image
from nas_core.networks.spaces import SpaceDescription
from nas_core.planning.sizing import MIN_WIDTH, get_equivalent_side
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

RARE_FOREGROUND_FRACTION = 0.1
CROP_FRACTION = 0.55
"""Of an image's side, so that a crop has enough context."""
MIN_DOWNSAMPLE_COUNT = 2
MAX_DOWNSAMPLE_COUNT = 5
CELL_CHANNELS = (64, 48, 32, 16, 12, 8, 4)
CELL_WIDENING = 1.4
"""The factor by which a cell network's channels grow with each downsampling."""


def make_crop_input(data: DatasetReport, side: float, scale: float, multiple: int) -> Image:
    """Return a crop of about `side`, with sides that are multiples of `multiple`.

    The crop is no larger than is needed to cover a stored tile at `scale`.
    """
    if scale != data.stored_scale:
        scale = quantize_scale(scale)
    height, width = (
        multiple * max(1, min(round(side / multiple), math.ceil(tile_side / multiple)))
        for tile_side in _get_tile_size(data, scale)
    )
    return Image(height, width, scale)


def get_stored_scale(data: DatasetReport) -> float:
    """Return the factor by which the import scaled images before it cut them into tiles."""
    assert data.stored_scale
    return data.stored_scale


def _get_scale(crop: Image) -> float:
    assert crop.scale
    return crop.scale


def _get_tile_size(data: DatasetReport, scale: float) -> Size:
    return scale_size(data.stored_size, scale / get_stored_scale(data))


def _count_downsamplings(crop: Image) -> int:
    """Return how often the feature maps can be halved evenly, down to about 4 pixels."""
    common_divisor = math.gcd(crop.height, crop.width)
    limit_by_divisibility = (common_divisor & -common_divisor).bit_length() - 1
    limit_by_size = (max(crop.height, crop.width) // 6).bit_length() - 1
    count = min(MAX_DOWNSAMPLE_COUNT, limit_by_divisibility, limit_by_size)
    return max(MIN_DOWNSAMPLE_COUNT, count)


class SegmentationRules(TaskRules):
    """Networks train on crops of scaled images, and are applied to whole images."""

    scaling = ScalingRules(
        macs_per_training_image=2500,
        target_step_count=8000,
        max_batch_size=32,
        step_budget_batch_size=8,
        relative_sample_cost=8,
    )
    default_metric = "miou"
    imbalanced_metric = "foreground_iou"
    rejected_options: ClassVar[Mapping[str, str]] = {
        "both_ways": "both_ways is for classification, not for segmentation."
    }
    min_fitness_images = 16
    label_smoothing = 0.0
    supports_flip_tta = False
    trains_on_whole_images = False
    min_epochs_to_grow = 0
    head_rate_factor = 1.0
    recommends_pretraining = False
    supernet_sizes = (
        SupernetSize(3, 16, 8, 1),
        SupernetSize(3, 16, 4, 1),
        SupernetSize(3, 16, 4, 0.5),
        SupernetSize(2, 16, 4, 0.5),
        SupernetSize(2, 16, 2, 0.5),
        SupernetSize(1, 16, 2, 0.5),
        SupernetSize(1, 16, 2, 0.25),
    )
    single_path_batch_sizes = (8, 4, 2)

    def is_imbalanced(self, data: DatasetReport) -> bool:
        pixel_counts = data.class_counts["train"]
        return max(pixel_counts) > (1 - RARE_FOREGROUND_FRACTION) * sum(pixel_counts)

    def choose_input(self, data: DatasetReport, multiply_adds: float, options: JobOptions) -> Image:
        stored_scale = get_stored_scale(data)
        crop_side = min(384.0, max(32.0, 128 * (multiply_adds / 4e8) ** 0.25))
        median_side = get_equivalent_side(data.usual_size) * stored_scale
        if options.resolution:
            factor = min(1.0, options.resolution / median_side)
        else:
            # Eighths are fine enough, and keep the exported model's resizing simple.
            eighths = round(8 * crop_side / (CROP_FRACTION * median_side))
            factor = min(8, max(2, eighths)) / 8
        crop_side = options.crop or crop_side
        multiple = 32 if crop_side >= 96 else 16
        return make_crop_input(data, crop_side, factor * stored_scale, multiple)

    def get_read_size(self, data: DatasetReport, image: Image) -> Size:
        return _get_tile_size(data, _get_scale(image))

    def describe_input(self, image: Image) -> str:
        return f"on crops of {image.width}×{image.height} pixels, at {_get_scale(image):.0%} scale"

    def get_relative_image_cost(self, network: Blueprint) -> float:
        # `multiply_adds` covers only one crop.
        return network.multiply_adds * (_get_scale(network.image) ** 2 / math.prod(network.size))

    def count_inputs_per_image(self, data: DatasetReport, image: Image) -> float:
        return math.prod(data.usual_size) * _get_scale(image) ** 2 / image.height / image.width

    def get_batch_size_limit(self, epoch_size: float) -> int:
        return self.scaling.max_batch_size

    def add_augmentation(self, recipe: Recipe, image: Image, epochs: float) -> Recipe:
        is_strong = epochs >= STRONG_AUGMENTATION_MIN_EPOCHS
        return replace(recipe, zoom=0.3 if is_strong else 0.0, lighting=0.3)

    def build_backbone(self, image: Image, class_count: int, config: BackboneConfig) -> Blueprint:
        return build_u_net(
            image, class_count, config.width, _count_downsamplings(image), config.lean
        )

    def build_smallest_backbone(
        self, image: Image, class_count: int, options: JobOptions, lean: bool
    ) -> Blueprint:
        return build_u_net(image, class_count, MIN_WIDTH, MIN_DOWNSAMPLE_COUNT, lean)

    def adapt_architecture(self, original: Blueprint, data: DatasetReport) -> Blueprint:
        side = get_equivalent_side(original.size)
        scale = max(_get_scale(original.image), side / get_equivalent_side(data.usual_size))
        crop = make_crop_input(data, side, min(get_stored_scale(data), scale), original.stride)
        return original.adapt_to_dataset(crop, len(data.classes))

    def list_fine_tuning_inputs(
        self, data: DatasetReport, multiply_adds: float, options: JobOptions, stride: int
    ) -> list[Image]:
        crop = self.choose_input(data, multiply_adds, options)
        return [make_crop_input(data, max(2 * stride, crop.height), _get_scale(crop), stride)]

    def iterate_cell_layouts(
        self,
        data: DatasetReport,
        multiply_adds: float,
        options: JobOptions,
        space: SpaceDescription,
    ) -> Iterator[Layout]:
        image = self.choose_input(data, multiply_adds / 2, options)
        depth = space.cells if isinstance(space.cells, int) else _count_downsamplings(image) - 1
        side = max(image.height, image.width)
        crop = make_crop_input(data, side, _get_scale(image), self.get_cell_input_multiple(depth))
        for channels in CELL_CHANNELS:
            yield Layout(
                image=crop,
                channels=space.channels or channels,
                backbone=space.backbone or "u",
                depth=depth,
                stem_width=1,
                widening=CELL_WIDENING,
            )

    def get_cell_input_multiple(self, depth: int) -> int:
        return 2 << depth

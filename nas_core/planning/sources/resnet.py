"""The source for the `pretrained` option: a ResNet to fine-tune."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from nas_core.networks.blueprint import Blueprint
from nas_core.networks.operations import Image
from nas_core.networks.resnet import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    STAGE_COUNT,
    ResNet,
    get_saved_name,
)
from nas_core.planning.context import PlanningContext
from nas_core.planning.sizing import find_largest, get_equivalent_side
from nas_core.planning.sources.base import ModelSource
from nas_core.schema.plan import Recipe
from nas_core.schema.weights import PretrainedWeights

OUTPUT_STRIDE = 2 << STAGE_COUNT
FINE_TUNING_RATE = 1e-3
MIN_FINE_TUNING_SIDE = 96
"""At equal compute, ResNet-18 loses 12 points at 64 pixels, below training from scratch."""
MIN_FINE_TUNING_EPOCHS = 4
MIN_FINE_TUNING_IMAGES = 10_000
"""A larger input is chosen only if the budget allows both minima."""
RECOMMENDED_SIDE = 128
RECOMMENDED_EPOCHS = 15
"""With 96 pixels and a few epochs, the recommended model can lose to training from scratch."""
SMALL_DATASET_SIZE = 5000
RECOMMENDED_PARAMETERS = 12_000_000
RECOMMENDED_MACS_PER_PIXEL = 36_200
"""Of the recommended model, ResNet-18, which has 1.81 billion multiply-adds at 224×224."""


@dataclass(frozen=True)
class ResNetSource(ModelSource):
    """An ImageNet ResNet with a new head."""

    resnet: ResNet
    weights_path: Path | None = None
    """Planning does not need it."""

    def build_blueprint(self, context: PlanningContext, size_fraction: float = 1) -> Blueprint:
        """Fit the ResNet to the budget and the constraints.

        A short budget reduces epochs rather than pixels. Constraints remove pixels, then stages.
        """
        networks_by_depth = [
            self._list_networks_within_budget(context, stage_count)
            for stage_count in range(1, STAGE_COUNT + 1)
        ]
        shallowest = networks_by_depth[0]
        context.constraints.require(shallowest[0], "the first stage of the pretrained model")
        is_allowed = context.constraints.scale(size_fraction).allows
        feasible = (networks for networks in reversed(networks_by_depth) if is_allowed(networks[0]))
        return find_largest(next(feasible, shallowest), is_allowed)

    def adapt_recipe(self, context: PlanningContext, recipe: Recipe) -> Recipe:
        """Use AdamW: Muon's updates scale with a filter's norm, and would soon erase the filter."""
        return replace(
            recipe,
            optimizer="adamw",
            learning_rate=context.options.learning_rate or FINE_TUNING_RATE,
            head_rate_factor=context.task_rules.head_rate_factor,
            label_smoothing=0.1,
            mixup=0.0,
        )

    def get_weights(self) -> PretrainedWeights:
        assert self.weights_path
        return PretrainedWeights(self.weights_path, IMAGENET_MEAN, IMAGENET_STD, get_saved_name)

    def _list_networks_within_budget(
        self, context: PlanningContext, stage_count: int
    ) -> list[Blueprint]:
        """Return the network of `stage_count` stages at each input size, smallest first."""
        data = context.data
        min_side = round(min(MIN_FINE_TUNING_SIDE, 2 * get_equivalent_side(data.stored_size)))
        images = context.task_rules.list_fine_tuning_inputs(
            data, context.target_macs, context.options, OUTPUT_STRIDE
        )
        networks: list[Blueprint] = []
        for image in reversed(images):
            network = self.resnet.build_blueprint(
                data.task, image, context.class_count, stage_count
            )
            has_enough_pixels = networks and _get_side(networks[-1].image) >= min_side
            if has_enough_pixels and not _can_fine_tune(context, image, network.multiply_adds):
                break
            networks.append(network)
        return networks


def should_recommend_pretraining(context: PlanningContext) -> bool:
    """Return whether the job has few, large images, and can fine-tune the recommended model."""
    data = context.data
    options = context.options
    if not context.task_rules.recommends_pretraining:
        return False
    if data.splits["train"] >= SMALL_DATASET_SIZE or min(data.usual_size) < RECOMMENDED_SIDE:
        return False
    if options.max_latency_ms or (options.max_params or math.inf) < RECOMMENDED_PARAMETERS:
        return False
    side = options.resolution or RECOMMENDED_SIDE
    if side < RECOMMENDED_SIDE:
        return False
    workload = context.estimate_workload(Image(side, side), RECOMMENDED_MACS_PER_PIXEL * side**2)
    return workload.epochs >= RECOMMENDED_EPOCHS and workload.image_count >= MIN_FINE_TUNING_IMAGES


def _get_side(image: Image) -> int:
    """Return the side of a square of about the same area, undoing the rounding of each side."""
    return math.ceil(math.sqrt((image.height + 0.5) * (image.width + 0.5)))


def _can_fine_tune(context: PlanningContext, image: Image, multiply_adds: float) -> bool:
    workload = context.estimate_workload(image, multiply_adds)
    return (
        workload.epochs >= MIN_FINE_TUNING_EPOCHS and workload.image_count >= MIN_FINE_TUNING_IMAGES
    )

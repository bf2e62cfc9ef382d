"""The settings of the DARTS and CNASV papers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from nas_core.networks.cells import Layout, Space, build_cell_network, make_cell_sequence
from nas_core.networks.operations import Image
from nas_core.networks.spaces import parse_space
from nas_core.networks.tasks import TaskName
from nas_core.planning.cell_layouts import build_heaviest_network, build_typical_network
from nas_core.planning.cells import CellSearchPlanner
from nas_core.planning.context import PlanningContext
from nas_core.planning.presets.base import (
    PAPER_SGD,
    Preset,
    PublishedSettings,
    StageScaler,
    make_epoch_stage,
)
from nas_core.planning.proxyless import ALPHA_BETAS
from nas_core.planning.registry import get_strategy_planner
from nas_core.planning.sizing import estimate_training_cost, scale_to_side
from nas_core.planning.tasks.segmentation import get_stored_scale, make_crop_input
from nas_core.schema.plan import AlphaRecipe, CellPlan, Stage

ALPHA_DATA_FRACTION = 0.5
_COSINE_SGD = replace(PAPER_SGD, cycles=(1,), max_gradient_norm=5.0)
_CNASV_SEARCH_SGD = replace(_COSINE_SGD, momentum=0.95, min_rate_fraction=0.01 / 0.025)
_DARTS_SEARCH_SGD = replace(_COSINE_SGD, min_rate_fraction=0.001 / 0.025)
_DARTS_FINAL_SGD = replace(_COSINE_SGD, cutout=16, drop_path=0.2, auxiliary_weight=0.4)


@dataclass(frozen=True, kw_only=True)
class _CellSettings(PublishedSettings):
    cells: CellPlan

    def get_plan_fields(self, scale_stage: StageScaler, search_end: float | None) -> dict[str, Any]:
        return {"cells": replace(self.cells, search=scale_stage(self.cells.search))}


@dataclass(frozen=True, kw_only=True)
class _Experiment:
    """One search and final training from a paper."""

    layout: Layout
    supernet: Layout
    search: Stage
    final: Stage
    alpha_frozen_fraction: float = 0.0


class DartsPreset(Preset):
    """`darts-paper`."""

    tasks = ("classification",)

    def make_settings(self, context: PlanningContext) -> PublishedSettings:
        space, _ = parse_space("darts", context.data.task)
        layout, supernet = _make_classifier_layouts(context, supernet_cell_count=8)
        image_count = _count_training_rows(context)
        experiment = _Experiment(
            layout=replace(layout, drop_path=True),
            supernet=supernet,
            search=make_epoch_stage(_DARTS_SEARCH_SGD, 50, image_count / 2, 64),
            final=make_epoch_stage(_DARTS_FINAL_SGD, 600, image_count, 96),
        )
        second_order = context.options.second_order is not False
        alpha = AlphaRecipe(learning_rate=3e-4, weight_decay=1e-3, second_order=second_order)
        return _make_settings(context, space, experiment, alpha)


def _make_cnasv_classification(context: PlanningContext, space: Space) -> _Experiment:
    layout, supernet = _make_classifier_layouts(context, supernet_cell_count=6)
    image_count = _count_training_rows(context)
    return _Experiment(
        layout=layout,
        supernet=supernet,
        search=make_epoch_stage(_CNASV_SEARCH_SGD, 50, image_count / 2, 64),
        final=make_epoch_stage(_COSINE_SGD, 200, image_count, 64),
    )


def _make_cnasv_segmentation(context: PlanningContext, space: Space) -> _Experiment:
    single_path = _runs_single_path(context)
    crop = make_crop_input(context.data, 256, get_stored_scale(context.data), 64)
    layout = Layout(image=crop, backbone="u", depth=5, channels=48, stem_width=4)
    supernet = replace(
        layout,
        depth=3,
        channels=16,
        stem_width=space.nodes,
        affine=False,
        group_norm=not single_path,
    )
    epochs = 200 if single_path else 120
    batch_size = 8 if single_path else 2
    tile_count = _count_training_rows(context)
    return _Experiment(
        layout=layout,
        supernet=supernet,
        search=make_epoch_stage(_CNASV_SEARCH_SGD, epochs, tile_count / 2, batch_size),
        final=make_epoch_stage(_COSINE_SGD, 200, tile_count, 10),
        alpha_frozen_fraction=10 / epochs,
    )


_CNASV_EXPERIMENTS: dict[TaskName, Callable[[PlanningContext, Space], _Experiment]] = {
    "classification": _make_cnasv_classification,
    "segmentation": _make_cnasv_segmentation,
}


class CnasvPreset(Preset):
    """`cnasv-paper`."""

    tasks = tuple(_CNASV_EXPERIMENTS)

    def make_settings(self, context: PlanningContext) -> PublishedSettings:
        space, _ = parse_space("cnasv", context.data.task)
        experiment = _CNASV_EXPERIMENTS[context.data.task](context, space)
        frozen_fraction = experiment.alpha_frozen_fraction
        if _runs_single_path(context):
            alpha = AlphaRecipe(
                learning_rate=1e-3, betas=ALPHA_BETAS, frozen_fraction=frozen_fraction
            )
        else:
            second_order = bool(context.options.second_order)
            alpha = AlphaRecipe(
                learning_rate=3e-4,
                weight_decay=1e-4,
                frozen_fraction=frozen_fraction,
                second_order=second_order,
            )
        return _make_settings(context, space, experiment, alpha)


def _runs_single_path(context: PlanningContext) -> bool:
    planner = get_strategy_planner(context.options.chosen_strategy)
    return isinstance(planner, CellSearchPlanner) and planner.runs_single_path


def _count_training_rows(context: PlanningContext) -> int:
    return context.data.training_tiles or context.data.splits["train"]


def _make_classifier_layouts(
    context: PlanningContext, supernet_cell_count: int
) -> tuple[Layout, Layout]:
    """Return the final and the supernet layout, as for ImageNet or else as for CIFAR."""
    has_large_images = min(context.data.stored_size) >= 128
    layout = Layout(
        image=Image(*scale_to_side(context.data.stored_size, 224 if has_large_images else 32)),
        cells=make_cell_sequence(20),
        channels=36,
        stem="strided" if has_large_images else "plain",
    )
    return layout, replace(
        layout, cells=make_cell_sequence(supernet_cell_count), channels=16, affine=False
    )


def _make_settings(
    context: PlanningContext, space: Space, experiment: _Experiment, alpha: AlphaRecipe
) -> PublishedSettings:
    class_count = context.class_count
    if context.options.architecture is None:
        heaviest = build_heaviest_network(experiment.layout, class_count, space)
        context.constraints.require(heaviest, "this preset's heaviest network")
    # The cost of a search step, in training passes through the whole supernet.
    if _runs_single_path(context):
        pass_count = 1.3 / len(space.normal)
    else:
        pass_count = 4.5 if alpha.second_order else 1.8
    supernet_cost = estimate_training_cost(
        build_cell_network(experiment.supernet, class_count, space)
    )
    return _CellSettings(
        network=build_typical_network(experiment.layout, class_count, space),
        final=experiment.final,
        search_steps=experiment.search.length or 0,
        search_step_cost=pass_count * experiment.search.batch_size * supernet_cost,
        cells=CellPlan(
            space=space,
            supernet=experiment.supernet,
            search=experiment.search,
            alpha=alpha,
            alpha_data_fraction=ALPHA_DATA_FRACTION,
            max_skip_connections=None,
            final_layouts=(experiment.layout,),
            max_training_cost=None,
        ),
    )

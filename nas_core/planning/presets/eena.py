"""The settings of EENA (Zhu et al., 2019)."""

from dataclasses import dataclass, replace
from typing import Any

from nas_core.networks.published import CIFAR100_CLASS_COUNT, build_eena_root
from nas_core.planning.context import PlanningContext
from nas_core.planning.presets.base import (
    PAPER_SGD,
    Preset,
    PublishedSettings,
    StageScaler,
    make_epoch_stage,
)
from nas_core.planning.sizing import estimate_training_cost, scale_to_side
from nas_core.schema.plan import EvolutionPlan, Stage

INITIAL_MUTANT_COUNT = 12
MAX_ROUNDS_WITHOUT_IMPROVEMENT = 25
CROSSOVER_INTERVAL = 5
HOLDOUT_FRACTION = 0.2
BATCH_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class _EvolutionSettings(PublishedSettings):
    evolution: EvolutionPlan

    selects_by_fitness = True
    estimate_caveat = ", and more as the networks grow"

    def get_plan_fields(self, scale_stage: StageScaler, search_end: float | None) -> dict[str, Any]:
        evolution = replace(
            self.evolution,
            root=scale_stage(self.evolution.root),
            mutant=scale_stage(self.evolution.mutant),
            offspring=scale_stage(self.evolution.offspring),
            end_position=search_end,
        )
        return {"evolution": evolution}


class EenaPreset(Preset):
    """`eena-paper`."""

    tasks = ("classification",)

    def make_settings(self, context: PlanningContext) -> PublishedSettings:
        data = context.data
        image_count = data.splits["train"] + data.splits["val"]
        network = build_eena_root(scale_to_side(data.stored_size, 32), context.class_count)
        if context.options.architecture is None:
            context.constraints.require(network, "the root of eena-paper")
        sgd = replace(PAPER_SGD, learning_rate=0.05, weight_decay=1e-4)

        def make_search_stage(cycles: tuple[int, ...]) -> Stage:
            train_count = image_count * (1 - HOLDOUT_FRACTION)
            return make_epoch_stage(
                replace(sgd, cycles=cycles), sum(cycles), train_count, BATCH_SIZE
            )

        root = make_search_stage(_list_doubling_cycles(6))
        mutant = make_search_stage(_list_doubling_cycles(4))
        offspring = make_search_stage(_list_doubling_cycles(3) + _list_doubling_cycles(4))
        final_recipe = replace(
            sgd,
            learning_rate=0.1,
            cycles=_list_doubling_cycles(9),
            cutout=8 if context.class_count >= CIFAR100_CLASS_COUNT else 16,
            mixup=1.0,
        )
        # The shortest search that the stopping rule allows.
        offspring_count = MAX_ROUNDS_WITHOUT_IMPROVEMENT // CROSSOVER_INTERVAL
        mutant_count = INITIAL_MUTANT_COUNT + MAX_ROUNDS_WITHOUT_IMPROVEMENT - offspring_count
        search_stages = [root] + [mutant] * mutant_count + [offspring] * offspring_count
        is_parallel = context.options.devices > 1
        return _EvolutionSettings(
            network=network,
            final=make_epoch_stage(final_recipe, sum(final_recipe.cycles), image_count, BATCH_SIZE),
            search_steps=sum(stage.length or 0 for stage in search_stages),
            search_step_cost=root.batch_size * estimate_training_cost(network),
            holdout=HOLDOUT_FRACTION,
            evolution=EvolutionPlan(
                root=root,
                mutant=replace(mutant, is_per_rank=is_parallel),
                offspring=replace(offspring, is_per_rank=is_parallel),
                end_position=None,
                initial_mutant_count=INITIAL_MUTANT_COUNT,
                population_size=20,
                tournament_size=3,
                crossover_interval=CROSSOVER_INTERVAL,
                crossover_pool_size=2,
                max_rounds_without_improvement=MAX_ROUNDS_WITHOUT_IMPROVEMENT,
                max_multiply_adds=None,
            ),
        )


def _list_doubling_cycles(cycle_count: int) -> tuple[int, ...]:
    """Return cycles of 1, 2, 4… epochs: 3 make 7 epochs, 4 make 15, 6 make 63 and 9 make 511."""
    return tuple(2**index for index in range(cycle_count))

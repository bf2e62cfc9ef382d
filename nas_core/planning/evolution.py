"""Plans `evolution`: scales the population and each candidate's training to the budget."""

from dataclasses import replace

from nas_core.planning.context import PlanningContext
from nas_core.planning.sources.base import ModelSource
from nas_core.planning.strategy import StrategyPlan, StrategyPlanner, plan_training
from nas_core.schema.plan import EvolutionPlan, Plan, Stage

ROOT_FRACTION = 0.14
CHILDREN_FRACTION = 0.28
"""The fractions of the budget that train the root, and all of its descendants."""
DEFAULT_SEARCH_FRACTION = ROOT_FRACTION + CHILDREN_FRACTION
ROOT_SIZE_FACTOR = 0.6
MAX_CHILD_SIZE_FACTOR = 1.3
"""Multiply-adds, relative to the network that `baseline` would train."""
MIN_CHILD_COUNT = 14
MAX_CHILD_COUNT = 80
TARGET_EPOCHS_PER_CHILD = 4
CHILD_OVERHEAD_FRACTION = 0.15
"""The fraction of a child's time that goes to building and evaluating it."""
CHILD_RATE_FACTOR = 0.15
"""Of the root's learning rate. After a higher restart, a child barely regains its parent's
fitness."""
OFFSPRING_LENGTH_FACTOR = 1.5
EARLY_STOPPING_FRACTION = 0.15
MIN_PARALLEL_GENERATIONS = 3
"""One child per device needs no allreduce, which is faster unless too few generations remain."""


class EvolutionPlanner(StrategyPlanner):
    """Starts from a network below the compute-optimal size, which mutations enlarge."""

    def plan_strategy(self, context: PlanningContext, source: ModelSource) -> StrategyPlan:
        root = source.build_blueprint(context, ROOT_SIZE_FACTOR)
        plan = plan_training(context, source, root)
        # `search_share` is met by planning the default search of a longer or shorter job.
        search_fraction = context.options.search_share or DEFAULT_SEARCH_FRACTION
        length_factor = search_fraction / DEFAULT_SEARCH_FRACTION
        child_epochs = CHILDREN_FRACTION * length_factor * plan.workload.epochs
        child_count = round(child_epochs / TARGET_EPOCHS_PER_CHILD)
        child_count = min(MAX_CHILD_COUNT, max(MIN_CHILD_COUNT, child_count))
        scaled_context = replace(context, length=length_factor * context.length)
        settings = _make_settings(scaled_context, plan, child_count)
        # Evaluating an image costs about a third of training on it, and the largest child must
        # stay within its overhead.
        image_count = length_factor * plan.workload.image_count
        images_per_child = CHILDREN_FRACTION * image_count / child_count
        largest_child_images = images_per_child * ROOT_SIZE_FACTOR / MAX_CHILD_SIZE_FACTOR
        return replace(
            plan,
            fitness_input_count=2.5 * CHILD_OVERHEAD_FRACTION * largest_child_images,
            plan_fields={"evolution": settings},
        )

    def produces_candidates(self, plan: Plan) -> bool:
        return True


def _make_settings(context: PlanningContext, plan: StrategyPlan, child_count: int) -> EvolutionPlan:
    # Children get equal time rather than equal steps, so that a mutation must repay its cost.
    child_fraction = CHILDREN_FRACTION / child_count
    if not context.is_measured_in_steps:
        child_fraction *= 1 - CHILD_OVERHEAD_FRACTION
    root_recipe = replace(plan.final.recipe, mixup=0.0)
    child_rate = CHILD_RATE_FACTOR * root_recipe.learning_rate
    device_count = context.profile.device_count
    parallel_count = device_count if child_count >= MIN_PARALLEL_GENERATIONS * device_count else 1
    batch_size = plan.workload.batch_size
    mutant = Stage(
        replace(root_recipe, cycles=(1,), learning_rate=child_rate),
        context.get_duration(parallel_count * child_fraction),
        batch_size // parallel_count,
        is_per_rank=parallel_count > 1,
    )
    offspring_fraction = OFFSPRING_LENGTH_FACTOR * parallel_count * child_fraction
    max_macs = plan.network.multiply_adds * MAX_CHILD_SIZE_FACTOR / ROOT_SIZE_FACTOR
    return EvolutionPlan(
        root=Stage(root_recipe, context.get_duration(ROOT_FRACTION), batch_size),
        mutant=mutant,
        offspring=replace(mutant, length=context.get_duration(offspring_fraction)),
        end_position=context.get_position(DEFAULT_SEARCH_FRACTION),
        initial_mutant_count=min(12, max(3, child_count // 5)),
        population_size=min(20, child_count // 2),
        tournament_size=3,
        crossover_interval=min(5, child_count // 4),
        crossover_pool_size=5,
        max_rounds_without_improvement=25,
        max_multiply_adds=round(max_macs),
        early_stopping_fraction=None if mutant.is_per_rank else EARLY_STOPPING_FRACTION,
    )

"""The interface through which a strategy plans its part of a job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from nas_core.networks.blueprint import Blueprint
from nas_core.planning.context import PlanningContext, Workload
from nas_core.planning.recipes import describe_augmentation, make_recipe
from nas_core.planning.sources.base import ModelSource
from nas_core.schema.plan import Plan, Stage

FITNESS_IMAGE_FRACTION = 1 / 300
"""Of all images trained on. Evaluating that many about eight times costs 1% of a job."""


@dataclass(frozen=True, kw_only=True)
class StrategyPlan:
    """A strategy's decisions, which the planner completes into a `Plan`."""

    network: Blueprint
    final: Stage
    final_context: PlanningContext
    """The interval in which `network`, or a network like it, trains."""
    workload: Workload
    """Of `network` in `final_context`."""
    fitness_input_count: float
    """How many inputs of the network's size fit in the budget of one fitness evaluation."""
    reasons: tuple[str, ...]
    plan_fields: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `Plan` that only this strategy reads."""


class StrategyPlanner:
    """Plans a strategy. The base class plans no search: the source's network is trained as is."""

    uses_flip_tta_by_default: ClassVar[bool] = False
    compares_by_default: ClassVar[bool] = False
    """Whether a comparison is added if the budget is far larger than the dataset needs."""

    def plan_strategy(self, context: PlanningContext, source: ModelSource) -> StrategyPlan:
        """Choose the initial network, the search's settings and the final training."""
        return plan_training(context, source, source.build_blueprint(context))

    def produces_candidates(self, plan: Plan) -> bool:
        """Return whether the search reports candidates, whose latency finalization measures."""
        return False


def plan_training(
    context: PlanningContext,
    source: ModelSource,
    network: Blueprint,
    training_cost: float | None = None,
    reason_prefix: str = "Starting with",
) -> StrategyPlan:
    """Plan to train `network` for all of `context`. `training_cost` defaults to its MACs."""
    workload = context.estimate_workload(network.image, training_cost or network.multiply_adds)
    recipe = source.adapt_recipe(context, make_recipe(context, network.image, workload))
    size_reason = (
        f"{reason_prefix} {network.parameters:,} parameters "
        f"{context.task_rules.describe_input(network.image)}, "
        f"for which the budget allows about {workload.epochs:,.1f} epochs "
        f"(batch {workload.batch_size}, {context.profile.precision})."
    )
    return StrategyPlan(
        network=network,
        final=Stage(recipe, None, workload.batch_size),
        final_context=context,
        workload=workload,
        fitness_input_count=FITNESS_IMAGE_FRACTION * workload.image_count,
        reasons=(size_reason, describe_augmentation(recipe)),
    )

"""What a preset supplies, and the parts that presets share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from nas_core.networks.blueprint import Blueprint
from nas_core.networks.tasks import TaskName
from nas_core.planning.context import PlanningContext
from nas_core.schema.plan import Recipe, Stage

PAPER_SGD = Recipe(optimizer="sgd", learning_rate=0.025, weight_decay=3e-4, shift=4, padding="mean")

StageScaler = Callable[[Stage], Stage]
"""Converts a search stage's published length, in steps, to the job's unit and budget."""


@dataclass(frozen=True, kw_only=True)
class PublishedSettings:
    """A paper's schedule, with lengths in steps. The base class has no search."""

    network: Blueprint
    final: Stage
    search_steps: float = 0
    search_step_cost: float = 0
    """The training cost of one search step."""
    holdout: float | None = None

    selects_by_fitness: ClassVar[bool] = False
    """If not, fitness is only reported, and a small validation subset is enough."""
    estimate_caveat: ClassVar[str] = ""
    """Appended to the sentence that gives the estimated duration."""

    def get_plan_fields(self, scale_stage: StageScaler, search_end: float | None) -> dict[str, Any]:
        """Return the strategy's fields of `Plan`. `search_end` is None without a budget."""
        return {}


class Preset(ABC):
    """A paper's published settings."""

    tasks: ClassVar[tuple[TaskName, ...]]

    @abstractmethod
    def make_settings(self, context: PlanningContext) -> PublishedSettings:
        """Return the settings for the job's dataset, before they are scaled to a budget."""


def make_epoch_stage(recipe: Recipe, epochs: int, image_count: float, batch_size: int) -> Stage:
    """Return a stage of `epochs` over `image_count` images, with its length in steps."""
    batch_size = min(batch_size, max(2, int(image_count)))
    return Stage(recipe, epochs * image_count / batch_size, batch_size)

"""The interface of a model source."""

from abc import ABC, abstractmethod
from typing import ClassVar

from nas_core.networks.blueprint import Blueprint
from nas_core.planning.context import PlanningContext
from nas_core.schema.plan import Recipe
from nas_core.schema.weights import PretrainedWeights


class ModelSource(ABC):
    """Supplies a job's initial blueprint, and any weights with their input normalization."""

    supports_growth: ClassVar[bool] = False
    """Whether `auto` may start from a smaller network and smaller images, and grow both."""

    @abstractmethod
    def build_blueprint(self, context: PlanningContext, size_fraction: float = 1) -> Blueprint:
        """Return the initial network, or raise `InputError` if none is within the constraints.

        A `size_fraction` below 1 asks for a smaller network, which a search will enlarge.
        """

    def adapt_recipe(self, context: PlanningContext, recipe: Recipe) -> Recipe:
        """Return the from-scratch `recipe` adapted to this source's weights."""
        return recipe

    def get_weights(self) -> PretrainedWeights | None:
        """Return the initial weights, or None to initialize randomly and normalize by the data."""
        return None

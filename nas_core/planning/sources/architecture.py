"""The source for the `architecture` option: a published or previously found network."""

from dataclasses import dataclass
from typing import Any

from nas_core.core.errors import InputError
from nas_core.core.serialization import format_unknown_name
from nas_core.networks.blueprint import Blueprint
from nas_core.networks.published import PUBLISHED_NETWORKS
from nas_core.planning.context import PlanningContext
from nas_core.planning.sources.base import ModelSource

MAX_PARAMETER_COUNT = 10**9


@dataclass(frozen=True)
class ArchitectureSource(ModelSource):
    """A fixed architecture with random weights. Its input and head are adapted to the dataset."""

    architecture: str | dict[str, Any]
    """A published name, or a blueprint as JSON values."""

    def build_blueprint(self, context: PlanningContext, size_fraction: float = 1) -> Blueprint:
        original = self._load_blueprint(context.class_count)
        if original.task != context.data.task:
            raise InputError(
                f"This architecture was not made for {context.data.task}, the dataset's task, "
                f"but for {original.task}."
            )
        if original.is_supernet:
            raise InputError(
                "This architecture is a supernet. Give a network that a search derived."
            )
        network = context.task_rules.adapt_architecture(original, context.data)
        if network.parameters > MAX_PARAMETER_COUNT:
            raise InputError(
                f"An architecture may have at most {MAX_PARAMETER_COUNT:,} parameters, "
                f"not {network.parameters:,}."
            )
        context.constraints.require(network, "this architecture")
        return network

    def _load_blueprint(self, class_count: int) -> Blueprint:
        if not isinstance(self.architecture, str):
            return Blueprint.from_json(self.architecture)
        name = self.architecture.lower()
        if name not in PUBLISHED_NETWORKS:
            raise InputError(
                format_unknown_name("architecture", self.architecture, list(PUBLISHED_NETWORKS))
            )
        return PUBLISHED_NETWORKS[name](class_count)

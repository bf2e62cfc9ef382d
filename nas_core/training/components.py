"""Assembles the parts that training and searching depend on."""

from dataclasses import dataclass

from nas_core.schema.weights import PretrainedWeights
from nas_core.training.environment import Environment
from nas_core.training.network_factory import NetworkFactory
from nas_core.training.objective import Objective
from nas_core.training.tasks import get_training_task
from nas_core.training.validator import Validator


@dataclass(frozen=True)
class TrainingComponents:
    """One rank's environment, with the objective, validator and network factory built on it."""

    environment: Environment
    objective: Objective
    validator: Validator
    network_factory: NetworkFactory


def build_components(
    environment: Environment, pretrained: PretrainedWeights | None = None
) -> TrainingComponents:
    """Return the components for the task of the environment's dataset."""
    task = get_training_task(environment.dataset.report.task)
    return TrainingComponents(
        environment,
        task.objective_type(environment),
        task.validator_type(environment),
        NetworkFactory(environment, pretrained),
    )

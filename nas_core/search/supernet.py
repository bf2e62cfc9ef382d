"""The base of all cell searches.

They differ only in how they weight an edge's operations, and in how they learn those weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from random import Random
from typing import Any

import torch
from torch import Tensor

from nas_core.networks.blueprint import Blueprint
from nas_core.networks.cells import Genotype, Layout, build_cell_network
from nas_core.networks.genotypes import count_skips, derive_genotype, sample_genotype
from nas_core.networks.operations import Mixed
from nas_core.nn.mixing import Mixing, Path
from nas_core.nn.network import Network
from nas_core.planning.sizing import estimate_training_cost
from nas_core.schema.events import Cells
from nas_core.schema.plan import Stage
from nas_core.schema.reports import CellSearchReport
from nas_core.search.strategy import SearchContext, SearchResult, Strategy
from nas_core.training.objective import TrainingBatch
from nas_core.training.trial import Trial

CELLS_EVENT_COUNT = 40
"""How many times a search emits its current genotype."""
ALPHA_INIT_STD = 0.001


class SupernetSearch(Strategy):
    """Trains one supernet. Plug-in strategies subclass it and implement `learn`."""

    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        assert context.plan.cells
        self.settings = context.plan.cells
        self.device = context.components.environment.device
        self.process_group = context.components.environment.process_group
        self.blueprint = build_cell_network(
            self.settings.supernet, context.plan.initial_blueprint.classes, self.settings.space
        )
        self.choices = {
            str(node.group): node.operation.choices
            for node in self.blueprint.nodes
            if isinstance(node.operation, Mixed)
        }
        """For each group of mixed nodes, the names of its candidate operations."""
        self.alpha = {
            group: ALPHA_INIT_STD * torch.randn(len(names)) for group, names in self.choices.items()
        }
        """The architecture parameters. They are on the CPU, and part of every checkpoint."""
        self.architecture_steps = 0
        self._cells_event_count = 0
        self._trained_supernet: Network | None = None
        context.trainer.hold_out_rows(self.settings.alpha_data_fraction)

    @property
    def has_search_phase(self) -> bool:
        return True

    def paths(self, progress: float) -> Mixing:
        """Return the mixing for a weight step. By default one path per edge, sampled by α."""
        return {
            group: [Path(int(alpha.softmax(0).multinomial(1)))]
            for group, alpha in self.alpha.items()
        }

    def learn(self, trial: Trial, progress: float) -> None:
        """Update `alpha`. Called before each weight step, once α is no longer frozen."""

    def judging_example(self, trial: Trial) -> TrainingBatch:
        """Return the next batch of the held-out images, which the weights do not train on."""
        return self.context.trainer.load_next_batch(trial, held_out=True)

    def loss(self, trial: Trial, example: TrainingBatch, mixing: Mixing) -> Tensor:
        """Return the supernet's task loss on the batch `example` with the paths of `mixing`."""
        return self.context.components.objective.compute_loss(trial.network, example, mixing)

    def get_preferences(self) -> dict[str, list[float]]:
        """Return each group's probabilities for its operations."""
        return {group: alpha.softmax(0).tolist() for group, alpha in self.alpha.items()}

    def derive_genotype(self) -> Genotype:
        """Return the cells that the search would select now."""
        settings = self.settings
        return derive_genotype(
            settings.space,
            settings.supernet.kinds,
            self.get_preferences(),
            settings.max_skip_connections,
        )

    def propose(self, spent: float) -> tuple[Network, Stage] | None:
        if self._trained_supernet:
            return None
        supernet = self.context.components.network_factory.build_untrained_network(self.blueprint)
        return supernet, self.settings.search

    def step(self, trial: Trial, progress: float) -> Tensor:
        if progress >= self.settings.alpha.frozen_fraction:
            steps_before = self.architecture_steps
            self.learn(trial, progress)
            if self.process_group.world_size > 1 and self.architecture_steps > steps_before:
                self._average_alpha()
        self.emit_cells_if_due(progress)
        return self.context.trainer.run_train_step(trial, progress, self.paths(progress))

    def emit_cells_if_due(self, progress: float) -> None:
        """Emit the current genotype, at most `CELLS_EVENT_COUNT` times per search."""
        due_count = int(progress * CELLS_EVENT_COUNT)
        if due_count > self._cells_event_count:
            self._cells_event_count = due_count
            self.context.emit(Cells(self.context.trainer.clock.steps, self._summarize_cells()))

    def record(self, network: Network) -> None:
        self._trained_supernet = network
        self.emit_cells_if_due(1.0)

    def build_winner(self) -> Network:
        """Stack the found cells. The supernet's weights are inherited if the layout is its own."""
        factory = self.context.components.network_factory
        layout, blueprint = self._stack_cells(self.derive_genotype())
        self.context.constraints.require(blueprint, "the smallest network of the found cells")
        supernet = self._trained_supernet
        self._trained_supernet = None
        if supernet and layout == self.settings.supernet and not supernet.has_diverged():
            return factory.build_from_weights(blueprint, supernet.weights())
        return factory.build_untrained_network(blueprint)

    def sample_random_reference(
        self, winner: Blueprint, baseline_stage: Stage, rng: Random
    ) -> tuple[Blueprint, Stage]:
        genotype = sample_genotype(self.settings.space, self.settings.supernet.kinds, rng)
        _, blueprint = self._stack_cells(genotype)
        # The final stage's batch size and learning rate suit the cost of a cell network.
        return blueprint, replace(self.context.plan.final, length=baseline_stage.length)

    def get_result(self) -> SearchResult:
        return SearchResult(cells=self._summarize_cells())

    def state_dict(self) -> dict[str, Any]:
        return {
            "alpha": self.alpha,
            "steps": self.architecture_steps,
            "reports": self._cells_event_count,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for group, alpha in self.alpha.items():
            alpha.detach().copy_(state["alpha"][group])
        self.architecture_steps = state["steps"]
        self._cells_event_count = state["reports"]

    def _average_alpha(self) -> None:
        """Average α over the ranks, so that `learn` need not be aware of them."""
        alphas = [alpha.detach() for alpha in self.alpha.values()]
        torch._foreach_copy_(alphas, list(self.process_group.all_reduce_mean(alphas)))

    def _stack_cells(self, genotype: Genotype) -> tuple[Layout, Blueprint]:
        """Return the largest final layout that is within the limits, or else the smallest."""
        max_cost = self.settings.max_training_cost
        for layout in self.settings.final_layouts:
            blueprint = build_cell_network(
                layout, self.context.plan.initial_blueprint.classes, genotype
            )
            is_within_budget = max_cost is None or estimate_training_cost(blueprint) <= max_cost
            if is_within_budget and self.context.constraints.allows(blueprint):
                break
        return layout, blueprint

    def _summarize_cells(self) -> CellSearchReport:
        genotype = self.derive_genotype()
        preferences = {}
        for group, probabilities in self.get_preferences().items():
            rounded = [round(probability, 4) for probability in probabilities]
            preferences[group] = dict(zip(self.choices[group], rounded, strict=True))
        return CellSearchReport(
            genotype=genotype,
            skips={kind: count_skips(cell) for kind, cell in genotype.items()},
            preferences=preferences,
            architecture_steps=self.architecture_steps,
        )


@contextmanager
def freeze_weights(trial: Trial) -> Iterator[None]:
    """Disable the weights' gradients, which would be half the work of a step of α."""
    for parameter in trial.parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trial.parameters:
            parameter.requires_grad_(True)

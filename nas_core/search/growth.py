"""`auto`: a single network that trains throughout, and grows where that is worthwhile.

A growth stage adds gated candidate layers at each resolution, all at once and without changing the
network's function, and continues training. The layers with the largest loss reduction per cost are
kept, and the rest are pruned. No step is spent on a network that is discarded.
"""

from dataclasses import replace
from itertools import product
from random import Random
from typing import Any

from nas_core.core.serialization import from_json, to_json
from nas_core.networks.blueprint import Blueprint
from nas_core.networks.operations import ConvBnRelu
from nas_core.nn.network import Network
from nas_core.planning.sizing import estimate_training_cost
from nas_core.planning.tasks import get_task_rules
from nas_core.schema.events import BestNetworkChanged, CandidateEvaluated
from nas_core.schema.plan import Stage
from nas_core.schema.reports import Mutation, MutationType
from nas_core.search.lineage import Derivation, Lineage, replay_mutations
from nas_core.search.mutations import mutate_network
from nas_core.search.strategy import SearchContext, SearchResult, Strategy
from nas_core.training.batch_norm import recalibrate_batch_norm
from nas_core.training.objective import TrainingBatch
from nas_core.training.trial import Trial

EVALUATION_BATCH_COUNT = 3


class Growth(Strategy):
    """Trains the plan's growth stages in order."""

    trains_final_network = True

    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        self._components = context.components
        self._stages = context.plan.growth_stages
        self._stage_index = 0
        self._lineage = Lineage(context.plan.initial_blueprint)
        self._candidate_layers: list[Mutation] = []
        self._network: Network | None = None
        """Set between stages. During a stage the trial holds it, and so does every checkpoint."""

    @property
    def has_search_phase(self) -> bool:
        return bool(self._stages)

    def propose(self, spent: float) -> tuple[Network, Stage] | None:
        if self._stage_index == len(self._stages):
            return None
        network = self.build_winner()
        self._network = None
        growth_stage = self._stages[self._stage_index]
        if growth_stage.max_multiply_adds:
            if not self._lineage.candidates:
                self._evaluate_candidate(network, self._load_batches(network))
            self._candidate_layers = self._list_candidate_layers(network.blueprint)
            sample_inputs = self._components.environment.load_sample_inputs(network.blueprint)
            for layer in self._candidate_layers:
                network = mutate_network(network, layer, sample_inputs)
        return network, growth_stage.stage

    def record(self, network: Network) -> None:
        self._network = self._prune_candidate_layers(network) if self._candidate_layers else network
        self._stage_index += 1
        self._candidate_layers = []

    def build_winner(self) -> Network:
        return self._network or super().build_winner()

    def get_result(self) -> SearchResult:
        candidates = self._lineage.candidates
        return self._lineage.make_result(candidates[-1].id if candidates else None)

    def state_dict(self) -> dict[str, Any]:
        return self._lineage.state_dict() | {
            "sprouts": [to_json(layer) for layer in self._candidate_layers],
            "leg": self._stage_index,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._lineage.load_state_dict(state)
        self._stage_index = state["leg"]
        self._candidate_layers = from_json(list[Mutation], state["sprouts"], "sprouts")

    def _list_candidate_layers(self, blueprint: Blueprint) -> list[Mutation]:
        """Return one mutation of each type after the last unit of each run at one resolution."""
        continued_ids = {
            node.inputs[0]
            for node in blueprint.nodes
            if isinstance(node.operation, ConvBnRelu)
            and node.operation == ConvBnRelu(node.operation.channels)
        }
        target_ids = [
            node.id for node in blueprint.nodes if node.group and node.id not in continued_ids
        ]
        mutation_types: list[MutationType] = ["shortcut"]
        # Squeeze-excitation pools globally, so it would train on crops and then get whole images.
        if get_task_rules(blueprint.task).trains_on_whole_images:
            mutation_types.append("excite")
        first_serial = len(self._lineage.candidates)
        rng = Random(f"{self.context.plan.seed} sprouts {first_serial}")
        sites = enumerate(product(target_ids, mutation_types), first_serial)
        return [
            Mutation(serial, mutation_type, target_id, rng.getrandbits(32))
            for serial, (target_id, mutation_type) in sites
        ]

    def _prune_candidate_layers(self, trained: Network) -> Network:
        objective = self._components.objective
        layers = self._candidate_layers
        parent_id = len(self._lineage.candidates) - 1
        parent = self._lineage.get_blueprint(parent_id)

        def build_subnetwork(kept_layers: list[Mutation]) -> Network:
            blueprint, _ = replay_mutations(parent, kept_layers)
            return self._components.network_factory.build_from_weights(blueprint, trained.weights())

        batches = self._load_batches(trained)
        full_loss = objective.compute_mean_loss(build_subnetwork(layers), batches)
        gains_per_cost: dict[Mutation, float] = {}
        for layer in layers:
            # The layers trained together, so each is scored by the loss increase without it.
            ablated = build_subnetwork([other for other in layers if other != layer])
            gain = objective.compute_mean_loss(ablated, batches) - full_loss
            network = build_subnetwork([layer])
            added_cost = estimate_training_cost(network.blueprint) - estimate_training_cost(parent)
            gains_per_cost[layer] = gain / added_cost
            self._evaluate_candidate(network, batches, parent_id, (layer,))
        kept_layers = self._select_layers(parent, gains_per_cost)
        grown = build_subnetwork(kept_layers)
        self._evaluate_candidate(grown, batches, parent_id, tuple(kept_layers))
        self.context.emit(BestNetworkChanged(grown.blueprint))
        return grown

    def _select_layers(
        self, parent: Blueprint, gains_per_cost: dict[Mutation, float]
    ) -> list[Mutation]:
        """Greedily select the useful layers that fit the limits, in their original order."""
        max_macs = self._stages[self._stage_index].max_multiply_adds or 0
        selected: list[Mutation] = []
        for layer in sorted(gains_per_cost, key=gains_per_cost.__getitem__, reverse=True):
            if gains_per_cost[layer] > 0:
                extended = [other for other in gains_per_cost if other in (*selected, layer)]
                blueprint, _ = replay_mutations(parent, extended)
                is_within_budget = blueprint.multiply_adds <= max_macs
                if is_within_budget and self.context.constraints.allows(blueprint):
                    selected = extended
        return selected

    def _load_batches(self, network: Network) -> list[TrainingBatch]:
        # At full resolution, at which the candidates are evaluated.
        stage = replace(self._stages[self._stage_index].stage, resolution_scale=1.0)
        process_group = self._components.environment.process_group
        trial = Trial(network, stage, self.context.plan.precision, process_group)
        return [self.context.trainer.load_next_batch(trial) for _ in range(EVALUATION_BATCH_COUNT)]

    def _evaluate_candidate(
        self,
        network: Network,
        batches: list[TrainingBatch],
        parent_id: int | None = None,
        mutations: tuple[Mutation, ...] = (),
    ) -> None:
        """Recalibrate `network` in place on `batches`, and add it to the lineage."""
        recalibrate_batch_norm(network, batches, self._components)
        fitness = self._components.validator.compute_fitness(network)
        parent_ids = () if parent_id is None else (parent_id,)
        derivation = Derivation(network.blueprint, parent_ids, parent_id, mutations)
        candidate = derivation.make_candidate(len(self._lineage.candidates), fitness)
        self._lineage.candidates.append(candidate)
        self.context.emit(CandidateEvaluated(self.context.trainer.clock.steps, candidate, None))

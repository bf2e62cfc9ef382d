"""EENA (Zhu et al., 2019): evolution in which every child inherits trained weights."""

from dataclasses import dataclass, field, replace
from itertools import combinations
from random import Random
from typing import Any

from torch import Tensor

from nas_core.core.serialization import from_json, stored_as, to_json
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.network import Network
from nas_core.nn.weights import read_tensors, write_tensors
from nas_core.schema.events import BestNetworkChanged, CandidateEvaluated
from nas_core.schema.plan import Stage
from nas_core.schema.reports import Candidate
from nas_core.search.early_stopping import EarlyStopper, compute_fixed_batch_loss
from nas_core.search.lineage import Derivation, Lineage, replay_mutations
from nas_core.search.mutations import mutate_blueprint, mutate_network, sample_mutation
from nas_core.search.strategy import SearchContext, SearchResult, Strategy
from nas_core.training.trial import Trial

ROOT_ID = 0
MAX_CROSSOVER_DRAWS = 16
MAX_MUTATION_DRAWS = 50


@stored_as(member_ids="living", pending_candidates="unborn")
@dataclass
class _Population:
    member_ids: list[int] = field(default_factory=list)
    """Oldest first."""
    pending_candidates: list[Candidate] = field(default_factory=list)
    """In training: one by all ranks together, or one by each rank."""
    rounds: int = 0
    rounds_since_best: int = 0
    crossover_due: bool = False


class Evolution(Strategy):
    """Tournament selection, with function-preserving mutations and periodic crossover."""

    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        assert context.plan.evolution
        self._settings = context.plan.evolution
        self._components = context.components
        self._process_group = context.components.environment.process_group
        self._sample_inputs = context.components.environment.load_sample_inputs(
            context.plan.initial_blueprint
        )
        self._lineage = Lineage(context.plan.initial_blueprint)
        self._population = _Population()
        self._early_stopper = EarlyStopper()

    @property
    def has_search_phase(self) -> bool:
        return True

    def propose(self, spent: float) -> tuple[Network, Stage] | None:
        settings = self._settings
        population = self._population
        if not self._lineage.candidates:
            root = Derivation(self._lineage.root).make_candidate(self._next_id)
            population.pending_candidates = [root]
            return self._components.network_factory.build_initial_network(), settings.root
        if (
            population.rounds_since_best >= settings.max_rounds_without_improvement
            or not population.member_ids
        ):
            return None
        pending = population.pending_candidates
        for _ in range(self._process_group.world_size if settings.mutant.is_per_rank else 1):
            if derivation := self._sample_child(self._make_rng("birth")):
                pending.append(derivation.make_candidate(self._next_id))
        if not pending:
            return None
        # The ranks step together, so all pending candidates train for as long as the longest.
        length = max(self._get_stage(candidate).length or 0 for candidate in pending)
        if settings.end_position is not None and spent + length > settings.end_position:
            return None
        local_candidate = pending[self._process_group.rank % len(pending)]
        assert local_candidate.ancestor is not None
        network = self._load_network(local_candidate.ancestor)
        for mutation in local_candidate.mutations:
            network = mutate_network(network, mutation, self._sample_inputs)
        return network, replace(self._get_stage(local_candidate), length=length)

    def step(self, trial: Trial, progress: float) -> Tensor:
        loss = super().step(trial, progress)
        check_progress = self._settings.early_stopping_fraction
        if not check_progress or progress < check_progress or self._early_stopper.has_checked_trial:
            return loss
        candidate = self._population.pending_candidates[0]
        if candidate.origin == "root":
            return loss
        if self._early_stopper.should_stop_trial(compute_fixed_batch_loss(trial, self._components)):
            self._population.pending_candidates = [replace(candidate, stopped=True)]
            trial.set_length(trial.elapsed)
        return loss

    def record(self, network: Network) -> None:
        pending = self._population.pending_candidates
        self._population.pending_candidates = []
        self._early_stopper.start_next_trial()
        if not self._get_stage(pending[0]).is_per_rank:
            self._evaluate_candidate(pending[0], network)
            return
        factory = self._components.network_factory
        weights_by_rank = self._process_group.all_gather_object(network.weights())
        for candidate, weights in zip(pending, weights_by_rank, strict=False):
            blueprint = self._derive_blueprint(candidate)
            self._evaluate_candidate(candidate, factory.build_from_weights(blueprint, weights))

    def build_winner(self) -> Network:
        if not self._population.member_ids:
            return super().build_winner()
        return self._load_network(self._find_best().id)

    def get_result(self) -> SearchResult:
        return self._lineage.make_result(self._find_best().id)

    def list_files(self) -> list[str]:
        """Crossover may start from any member's ancestor, and the best may have been evicted."""
        if not self._population.member_ids:
            return []
        needed_ids = {self._find_best().id}
        for member_id in self._population.member_ids:
            needed_ids.update(self._lineage.list_ancestry(member_id))
        return [_get_weights_file_name(candidate_id) for candidate_id in sorted(needed_ids)]

    def state_dict(self) -> dict[str, Any]:
        return self._lineage.state_dict() | {
            "population": to_json(self._population),
            "race": self._early_stopper.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._lineage.load_state_dict(state)
        self._population = from_json(_Population, state["population"], "population")
        self._early_stopper.load_state_dict(state["race"])

    @property
    def _next_id(self) -> int:
        return len(self._lineage.candidates) + len(self._population.pending_candidates)

    def _get_stage(self, candidate: Candidate) -> Stage:
        if candidate.origin == "root":
            return self._settings.root
        if candidate.origin == "crossover":
            return self._settings.offspring
        return self._settings.mutant

    def _evaluate_candidate(self, candidate: Candidate, network: Network) -> None:
        """Add a trained candidate to the lineage and, if it has a fitness, to the population."""
        population = self._population
        if network.has_diverged():
            candidate = replace(candidate, diverged=True)
        elif not candidate.stopped:
            fitness = self._components.validator.compute_fitness(network)
            candidate = replace(candidate, fitness=fitness)
            path = self.context.files_directory / _get_weights_file_name(candidate.id)
            write_tensors(path, network.weights())
            population.member_ids.append(candidate.id)
        if candidate.id > self._settings.initial_mutant_count and not candidate.stopped:
            has_improved = candidate.fitness > self._find_best().fitness
            population.rounds_since_best = 0 if has_improved else population.rounds_since_best + 1
        self._lineage.candidates.append(candidate)
        is_over_capacity = len(population.member_ids) > self._settings.population_size
        evicted_id = self._evict_member() if is_over_capacity else None
        self.context.emit(
            CandidateEvaluated(self.context.trainer.clock.steps, candidate, evicted_id)
        )
        if self._find_best().id == candidate.id:
            self.context.emit(BestNetworkChanged(network.blueprint))

    def _sample_child(self, rng: Random) -> Derivation | None:
        settings = self._settings
        population = self._population
        if self._next_id <= settings.initial_mutant_count:
            return self._sample_mutant(ROOT_ID, rng)
        population.rounds += 1
        if population.rounds % settings.crossover_interval == 0:
            population.crossover_due = True
        if population.crossover_due and (offspring := self._sample_offspring(rng)):
            population.crossover_due = False
            return offspring
        tournament_size = min(settings.tournament_size, len(population.member_ids))
        selected_id = max(rng.sample(population.member_ids, tournament_size), key=self._get_fitness)
        # If the selected parent is already at a limit, use its nearest ancestor that can grow.
        for parent_id in reversed(self._lineage.list_ancestry(selected_id)):
            if mutant := self._sample_mutant(parent_id, rng):
                return mutant
        return None

    def _sample_mutant(self, parent_id: int, rng: Random) -> Derivation | None:
        """Return a new mutant within the limits, or a duplicate if no draw is new."""
        parent = self._lineage.get_blueprint(parent_id)
        pending_blueprints = map(self._derive_blueprint, self._population.pending_candidates)
        known_blueprints = [*self._lineage.list_blueprints(), *pending_blueprints]
        known_signatures = {blueprint.signature for blueprint in known_blueprints}
        derivation = None
        for _ in range(MAX_MUTATION_DRAWS):
            mutation = sample_mutation(parent, self._next_id, rng)
            mutant = mutate_blueprint(parent, mutation)
            if mutant and self._is_within_limits(mutant):
                derivation = Derivation(mutant, (parent_id,), parent_id, (mutation,))
                if mutant.signature not in known_signatures:
                    break
        return derivation

    def _sample_offspring(self, rng: Random) -> Derivation | None:
        ids_by_signature: dict[str, int] = {}
        for member_id in sorted(self._population.member_ids, key=self._get_fitness, reverse=True):
            ids_by_signature.setdefault(self._lineage.get_blueprint(member_id).signature, member_id)
        fittest_ids = list(ids_by_signature.values())[: self._settings.crossover_pool_size]
        for first_id, second_id in combinations(fittest_ids, 2):
            for _ in range(MAX_CROSSOVER_DRAWS):
                offspring = self._lineage.sample_crossover(first_id, second_id, rng)
                if offspring and self._is_within_limits(offspring.blueprint):
                    return offspring
        return None

    def _derive_blueprint(self, candidate: Candidate) -> Blueprint:
        """Return the blueprint of a child that is not in the lineage yet."""
        assert candidate.ancestor is not None
        ancestor = self._lineage.get_blueprint(candidate.ancestor)
        blueprint, _ = replay_mutations(ancestor, candidate.mutations)
        return blueprint

    def _is_within_limits(self, blueprint: Blueprint) -> bool:
        max_macs = self._settings.max_multiply_adds
        if max_macs and blueprint.multiply_adds > max_macs:
            return False
        return self.context.constraints.allows(blueprint)

    def _evict_member(self) -> int:
        """Remove the least fit or the oldest member, with equal probability. Return its id."""
        member_ids = self._population.member_ids
        by_fitness = self._make_rng("discard").random() < 0.5
        evicted_id = min(member_ids, key=self._get_fitness) if by_fitness else member_ids[0]
        member_ids.remove(evicted_id)
        return evicted_id

    def _make_rng(self, purpose: str) -> Random:
        """Seed by the candidate count, so that a checkpoint needs no generator state."""
        return Random(f"{self.context.plan.seed} {purpose} {self._next_id}")

    def _get_fitness(self, candidate_id: int) -> float:
        return self._lineage.candidates[candidate_id].fitness

    def _find_best(self) -> Candidate:
        return max(
            self._lineage.candidates,
            key=lambda candidate: (candidate.is_scored, candidate.fitness, -candidate.parameters),
        )

    def _load_network(self, candidate_id: int) -> Network:
        weights = read_tensors(self.context.files_directory / _get_weights_file_name(candidate_id))
        blueprint = self._lineage.get_blueprint(candidate_id)
        return self._components.network_factory.build_from_weights(blueprint, weights)


def _get_weights_file_name(candidate_id: int) -> str:
    return f"individual-{candidate_id}.safetensors"

"""The history of a search's candidates, and the crossover that it makes possible."""

from collections.abc import Iterable
from random import Random
from typing import Any, Literal, NamedTuple

from nas_core.core.serialization import from_json, to_json
from nas_core.networks.blueprint import Blueprint
from nas_core.schema.reports import Candidate, Mutation
from nas_core.search.mutations import mutate_blueprint
from nas_core.search.strategy import SearchResult

_ORIGINS_BY_PARENT_COUNT: tuple[Literal["root", "mutation", "crossover"], ...] = (
    "root",
    "mutation",
    "crossover",
)


class Derivation(NamedTuple):
    """A network, and how it derives from earlier candidates."""

    blueprint: Blueprint
    parent_ids: tuple[int, ...] = ()
    ancestor_id: int | None = None
    """The candidate whose weights it inherits."""
    mutations: tuple[Mutation, ...] = ()
    """Those that turn the ancestor into `blueprint`."""

    def make_candidate(self, candidate_id: int, fitness: float = 0.0) -> Candidate:
        """Return the record that the report and the events hold."""
        return Candidate(
            id=candidate_id,
            origin=_ORIGINS_BY_PARENT_COUNT[len(self.parent_ids)],
            parents=self.parent_ids,
            ancestor=self.ancestor_id,
            mutations=self.mutations,
            parameters=self.blueprint.parameters,
            multiply_adds=self.blueprint.multiply_adds,
            fitness=fitness,
        )


class Lineage:
    """Every evaluated candidate. A candidate's id is its index in `candidates`."""

    def __init__(self, root: Blueprint) -> None:
        self.root = root
        self.candidates: list[Candidate] = []
        self._blueprints: dict[int, Blueprint] = {}

    def get_blueprint(self, candidate_id: int) -> Blueprint:
        """Return a candidate's blueprint, replayed from the root so that none needs storing."""
        blueprint = self.root
        for ancestor_id in self.list_ancestry(candidate_id):
            if ancestor_id not in self._blueprints:
                mutations = self.candidates[ancestor_id].mutations
                self._blueprints[ancestor_id], _ = replay_mutations(blueprint, mutations)
            blueprint = self._blueprints[ancestor_id]
        return blueprint

    def list_blueprints(self) -> list[Blueprint]:
        """Return the blueprints of all candidates, by id."""
        return [self.get_blueprint(candidate.id) for candidate in self.candidates]

    def list_ancestry(self, candidate_id: int) -> list[int]:
        """Return the ids whose weights led to the candidate's, from the root to itself."""
        ancestry = [candidate_id]
        while (ancestor_id := self.candidates[ancestry[-1]].ancestor) is not None:
            ancestry.append(ancestor_id)
        return ancestry[::-1]

    def sample_crossover(self, first_id: int, second_id: int, rng: Random) -> Derivation | None:
        """Apply a random half of both parents' mutations to their last common ancestor.

        Return None if the result is the same as a parent or the ancestor.
        """
        first_ancestry = set(self.list_ancestry(first_id))
        second_ancestry = set(self.list_ancestry(second_id))
        ancestor_id = max(first_ancestry & second_ancestry)
        mutations = {
            mutation
            for candidate_id in first_ancestry | second_ancestry
            if candidate_id > ancestor_id
            for mutation in self.candidates[candidate_id].mutations
        }
        ordered = sorted(mutations, key=lambda mutation: mutation.serial)
        selected = [mutation for mutation in ordered if rng.random() < 0.5]
        offspring, applied = replay_mutations(self.get_blueprint(ancestor_id), selected)
        relatives = [self.get_blueprint(id_) for id_ in (first_id, second_id, ancestor_id)]
        if any(offspring.signature == relative.signature for relative in relatives):
            return None
        return Derivation(offspring, (first_id, second_id), ancestor_id, applied)

    def make_result(self, winner_id: int | None) -> SearchResult:
        """Return all candidates as the search's result."""
        return SearchResult(self.candidates, winner_id, blueprints=self.list_blueprints())

    def state_dict(self) -> dict[str, Any]:
        """Return the candidates, for a checkpoint."""
        return {"members": [to_json(candidate) for candidate in self.candidates]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the state that `state_dict` returned."""
        self.candidates = from_json(list[Candidate], state["members"], "members")
        self._blueprints.clear()


def replay_mutations(
    blueprint: Blueprint, mutations: Iterable[Mutation]
) -> tuple[Blueprint, tuple[Mutation, ...]]:
    """Apply in order those of `mutations` that are still applicable. Return them too."""
    applied = []
    for mutation in mutations:
        if mutant := mutate_blueprint(blueprint, mutation):
            blueprint = mutant
            applied.append(mutation)
    return blueprint, tuple(applied)

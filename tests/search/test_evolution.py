"""The rules of evolution, with a fitness function that replaces training."""

from dataclasses import replace
from random import Random

import pytest

from nas_core.networks.backbones import build_whitened_convnet
from nas_core.planning.planner import make_plan
from nas_core.schema.options import JobOptions
from nas_core.schema.plan import DeviceProfile
from nas_core.schema.reports import Candidate, Mutation
from nas_core.search.early_stopping import EarlyStopper
from nas_core.search.lineage import Lineage
from tests.training.helpers import make_components, make_strategy

ROOT = build_whitened_convnet((8, 8), 3, 4)
MUTABLE_NODE_IDS = [node.id for node in ROOT.nodes if node.group]


@pytest.fixture
def evolve(shapes_data, tmp_path):
    """Return a function that runs the paper's rules on a tiny root, with the given fitness."""

    def run_search(fitness, max_candidates=10_000, max_params=None, **settings):
        paper_plan = make_plan(
            shapes_data.report, JobOptions(preset="eena-paper"), DeviceProfile("float32", 1, 1)
        )
        plan = replace(paper_plan, initial_blueprint=ROOT, max_params=max_params)
        plan = replace(plan, evolution=replace(plan.evolution, **settings))
        events = []

        components = make_components(shapes_data, plan)
        components.validator.compute_fitness = lambda network: fitness(len(events), network)

        def record_event(event):
            if event.kind == "born":
                events.append(event)

        search = make_strategy(components, tmp_path, record_event)
        while len(events) < max_candidates and (proposal := search.propose(0)):
            search.record(proposal[0])
            for path in set(tmp_path.iterdir()) - {tmp_path / name for name in search.list_files()}:
                path.unlink()
        return search, events

    return run_search


def make_random_fitness(seed=0):
    rng = Random(seed)
    return lambda index, network: rng.random()


def test_search_starts_with_12_mutants_and_stops_after_25_rounds_without_improvement(evolve):
    search, events = evolve(lambda index, network: 0.9 if index == 15 else 0.5)
    assert [event.candidate.parents for event in events[:13]] == [()] + [(0,)] * 12
    assert all(len(event.candidate.mutations) == 1 for event in events[1:13])
    assert len(events) == 16 + 25
    assert search.get_result().winner_id == 15


def test_every_fifth_round_crosses_the_two_fittest(evolve):
    _, events = evolve(lambda index, network: {3: 0.9, 7: 0.8}.get(index, 0.1), max_candidates=18)
    assert [event.candidate.origin for event in events[13:]] == ["mutation"] * 4 + ["crossover"]
    offspring = events[17].candidate
    assert (offspring.parents, offspring.ancestor) == ((3, 7), 0)
    assert offspring.mutations == events[3].candidate.mutations + events[7].candidate.mutations


def test_full_population_evicts_the_worst_or_the_oldest(evolve):
    _, events = evolve(
        make_random_fitness(), max_candidates=70, max_rounds_without_improvement=1000
    )
    population = []
    reasons = set()
    for event in events:
        population.append(event.candidate)
        assert (event.discarded is not None) == (len(population) > 20)
        if event.discarded is not None:
            oldest = population[0].id
            worst = min(population, key=lambda candidate: candidate.fitness).id
            assert event.discarded in (oldest, worst)
            if oldest != worst:
                reasons.add("age" if event.discarded == oldest else "fitness")
            population = [candidate for candidate in population if candidate.id != event.discarded]
    assert reasons == {"age", "fitness"}


def test_a_tournament_never_picks_either_of_the_two_least_fit(evolve):
    _, events = evolve(
        make_random_fitness(1), max_candidates=50, max_rounds_without_improvement=1000
    )
    population = {}
    for event in events:
        child = event.candidate
        if child.id > 12 and child.origin == "mutation":
            assert child.parents[0] in sorted(population, key=population.get)[2:]
        population[child.id] = child.fitness
        population.pop(event.discarded, None)


def test_only_weights_of_members_their_ancestors_and_the_best_are_kept(evolve, tmp_path):
    search, events = evolve(
        make_random_fitness(2), max_candidates=60, max_rounds_without_improvement=1000
    )
    required_ids = {max(events, key=lambda event: event.candidate.fitness).candidate.id}
    for member_id in {event.candidate.id for event in events} - {
        event.discarded for event in events
    }:
        candidate_id = member_id
        while candidate_id is not None:
            required_ids.add(candidate_id)
            candidate_id = events[candidate_id].candidate.ancestor
    assert {int(path.stem.split("-")[1]) for path in tmp_path.iterdir()} == required_ids
    assert len(required_ids) < 60
    assert search.build_winner().blueprint.parameters > 0


def test_a_search_that_rewards_size_never_exceeds_max_params(evolve):
    limit = ROOT.parameters * 2
    _, events = evolve(lambda i, network: network.blueprint.parameters / 1e6, 60, max_params=limit)
    assert 0.9 * limit < max(event.candidate.parameters for event in events) <= limit


def test_a_root_that_cannot_grow_ends_the_search(evolve):
    search, events = evolve(make_random_fitness(), max_params=ROOT.parameters)
    assert len(events) == 1
    assert search.build_winner().blueprint == ROOT


def make_lineage(*children):
    """Return a lineage. Each child is its parent's id and one mutation's type and target."""
    lineage = Lineage(ROOT)
    costs = {"parameters": 0, "multiply_adds": 0, "fitness": 0.0}
    lineage.candidates.append(
        Candidate(id=0, origin="root", parents=(), ancestor=None, mutations=(), **costs)
    )
    for serial, (parent, kind, target) in enumerate(children, 1):
        mutations = (Mutation(serial, kind, target, serial),)
        lineage.candidates.append(
            Candidate(
                id=serial,
                origin="mutation",
                parents=(parent,),
                ancestor=parent,
                mutations=mutations,
                **costs,
            )
        )
    return lineage


def test_crossover_samples_mutations_since_the_common_ancestor():
    lineage = make_lineage(
        (0, "widen", MUTABLE_NODE_IDS[0]),
        (1, "insert", MUTABLE_NODE_IDS[1]),
        (2, "shortcut", "m2_0"),
        (1, "widen", MUTABLE_NODE_IDS[2]),
    )
    rng = Random(0)
    draws = [draw for _ in range(300) if (draw := lineage.sample_crossover(3, 4, rng))]
    assert {draw.ancestor_id for draw in draws} == {1}
    # Mutation 3 targets the node that 2 added; (2, 3) and (4,) are the parents themselves.
    assert {tuple(mutation.serial for mutation in draw.mutations) for draw in draws} == {
        (2,),
        (2, 4),
        (2, 3, 4),
    }


def test_a_parent_and_its_only_child_have_no_new_offspring():
    lineage = make_lineage((0, "widen", MUTABLE_NODE_IDS[0]))
    rng = Random(0)
    assert not any(lineage.sample_crossover(0, 1, rng) for _ in range(50))


def test_a_child_is_stopped_if_its_early_loss_is_not_among_the_best_third():
    early_stopper = EarlyStopper()
    assert [early_stopper.should_stop_trial(loss) for loss in (1.0, 2.0, 3.0)] == [False] * 3
    assert [early_stopper.should_stop_trial(loss) for loss in (2.5, 1.5, float("inf"))] == [
        True,
        False,
        True,
    ]

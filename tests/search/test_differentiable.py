"""The mathematics of the three strategies, each against a reference formula."""

from dataclasses import replace

import pytest
import torch
from torch.func import functional_call

from nas_core.nn.mixing import Path
from nas_core.planning.planner import make_plan
from nas_core.schema.options import JobOptions
from nas_core.schema.plan import DeviceProfile
from nas_core.search import darts
from nas_core.search.proxyless import sample_pair
from nas_core.training.objective import TrainingBatch
from nas_core.training.trial import Trial
from tests.training.helpers import make_components, make_strategy

TINY_SPACE = {"nodes": 2, "channels": 4, "cells": ["normal", "down"]}


@pytest.fixture
def start_search(shapes_data, tmp_path):
    def start_trial(strategy, space=TINY_SPACE, double=False, batch_size=8, **options):
        torch.manual_seed(0)
        options = JobOptions(strategy=strategy, space=space, steps=1000, **options)
        plan = make_plan(shapes_data.report, options, DeviceProfile("float32", 0, 32))
        search = make_strategy(make_components(shapes_data, plan), tmp_path)
        network, stage = search.propose(0)
        network = network.double() if double else network
        return search, Trial(network, replace(stage, batch_size=batch_size), "float32")

    return start_trial


def to_double(batch):
    return TrainingBatch(batch.inputs.double(), batch.targets.double())


def clone_tensors(tensors):
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def find_changed(before, tensors):
    return {name for name, tensor in tensors.items() if not torch.equal(tensor, before[name])}


def test_second_order_gradient_matches_autograd_through_the_virtual_step(start_search, monkeypatch):
    monkeypatch.setattr(darts, "PERTURBATION_NORM", 1e-7)
    space = TINY_SPACE | {"operations": ["none", "identity", "conv", "cweight", "avg_pool"]}
    search, trial = start_search("darts", space, double=True, second_order=True)
    for alpha in search.alpha.values():
        alpha.data = torch.randn_like(alpha).double()
    train_batch, held_out_batch = (to_double(search.judging_example(trial)) for _ in range(2))
    initial_gradients = trial.compute_gradients(search.loss(trial, train_batch, search.paths(0)))
    trial.apply_gradients(initial_gradients, 0.5)
    trial.elapsed = trial.length / 2
    before = clone_tensors(trial.network.weights())
    actual = search.compute_second_order_gradients(trial, train_batch, held_out_batch)
    assert not find_changed(before, trial.network.weights())

    def compute_loss(weights, batch):
        mixing = {g: [Path(*p) for p in enumerate(a.softmax(0))] for g, a in search.alpha.items()}
        logits = functional_call(trial.network, weights, (batch.inputs, mixing))
        return torch.nn.functional.cross_entropy(logits, batch.targets)

    weights = dict(trial.network.named_parameters())
    recipe = trial.recipe
    gradients = torch.autograd.grad(
        compute_loss(weights, train_batch), [*weights.values()], create_graph=True
    )
    velocities = [trial._optimizers[0].state[w]["momentum_buffer"] for w in weights.values()]
    stepped = {
        name: w - trial.learning_rate * (recipe.momentum * v + g + recipe.weight_decay * w)
        for (name, w), g, v in zip(weights.items(), gradients, velocities, strict=True)
    }
    expected = torch.autograd.grad(compute_loss(stepped, held_out_batch), [*search.alpha.values()])
    first_order = torch.autograd.grad(
        compute_loss(weights, held_out_batch), [*search.alpha.values()]
    )
    torch.testing.assert_close(actual, list(expected), rtol=1e-5, atol=1e-8)
    assert (torch.cat(expected) - torch.cat(first_order)).abs().max() > 1e-4


@pytest.mark.parametrize("strategy", ["darts", "proxyless"])
def test_weights_and_alpha_are_updated_only_in_their_own_steps(start_search, strategy):
    search, trial = start_search(strategy)
    weights = dict(trial.network.named_parameters())
    assert not {id(a) for a in search.alpha.values()} & {id(w) for w in trial.parameters}
    old_alpha = clone_tensors(search.alpha)
    old_weights = clone_tensors(weights)
    search.step(trial, 0.1)
    assert find_changed(old_weights, weights) and not find_changed(old_alpha, search.alpha)
    old_weights = clone_tensors(weights)
    search.learn(trial, 0.5)
    assert find_changed(old_alpha, search.alpha) and not find_changed(old_weights, weights)
    assert all(weight.grad is None for weight in weights.values())


def test_weights_and_alpha_learn_from_different_images(start_search):
    search, _ = start_search("darts")
    first, second = (set(loader.rows) for loader in search.context.trainer._loaders)
    assert first.isdisjoint(second) and first | second == set(
        search.context.components.environment.splits.train_rows
    )


def test_beta_decay_is_the_gradient_of_the_mean_logsumexp(start_search, monkeypatch):
    search, trial = start_search("darts")
    alphas = list(search.alpha.values())
    monkeypatch.setattr(
        search, "_compute_alpha_gradients", lambda *_: [0 * a.detach() for a in alphas]
    )
    monkeypatch.setattr(search._optimizer, "step", lambda: None)  # It would clear the gradients.
    term = search.settings.alpha.beta_decay * torch.stack([a.logsumexp(0) for a in alphas]).mean()
    expected = torch.autograd.grad(term, alphas)
    search.learn(trial, 1.0)
    torch.testing.assert_close([alpha.grad for alpha in alphas], list(expected))


def test_binary_gate_gradient_matches_the_paper(start_search):
    search, trial = start_search("proxyless", double=False)
    for alpha in search.alpha.values():
        alpha.normal_()
    batch = search.judging_example(trial)
    pairs = {g: sample_pair(a) for g, a in search.alpha.items()}
    actual = search.compute_pair_gradients(trial, batch, pairs)
    gates = {group: torch.tensor([1.0, 0.0], requires_grad=True) for group in pairs}
    mixing = {g: [Path(int(c), w) for c, w in zip(pairs[g], gates[g], strict=True)] for g in pairs}
    gate_gradients = torch.autograd.grad(search.loss(trial, batch, mixing), [*gates.values()])
    for (group, pair), gate_gradient in zip(pairs.items(), gate_gradients, strict=True):
        q = search.alpha[group][pair].softmax(0)
        expected = [
            sum(gate_gradient[j] * q[j] * ((i == j) - q[i].item()) for j in (0, 1)) for i in (0, 1)
        ]
        torch.testing.assert_close(actual[group], torch.stack(expected), atol=1e-6, rtol=1e-3)


def test_a_pair_is_stepped_by_adam_and_the_others_keep_their_probabilities(start_search):
    search, _ = start_search("proxyless")
    group, alpha = next(iter(search.alpha.items()))
    alpha.normal_()
    pair = torch.tensor([3, 1])
    probabilities = alpha.softmax(0)
    reference_alpha = alpha[pair].clone().requires_grad_()
    adam = torch.optim.Adam([reference_alpha], search.settings.alpha.learning_rate, (0.0, 0.999))
    for size in (0.5, -0.1, 0.3):
        reference_alpha.grad = torch.tensor([size, -size])
        adam.step()
        search.update_pair(group, pair, reference_alpha.grad)
    torch.testing.assert_close(alpha[pair].softmax(0), reference_alpha.softmax(0))
    others = [index for index in range(len(alpha)) if index not in pair]
    torch.testing.assert_close(alpha.softmax(0)[others], probabilities[others])


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_unsampled_paths_are_not_updated(start_search, optimizer):
    search, trial = start_search("proxyless")
    stage = replace(trial.stage, recipe=replace(trial.recipe, optimizer=optimizer))
    trial = Trial(trial.network, stage, "float32")
    for name in ("dep_conv", "conv"):  # The first step leaves nonzero momentum.
        before = clone_tensors(trial.network.weights())
        mixing = {group: [Path(names.index(name))] for group, names in search.choices.items()}
        search.context.trainer.run_train_step(trial, 0.5, mixing)
    changed_scopes = [
        key.split("-")[2]
        for key in find_changed(before, trial.network.weights())
        if key.count("-") > 2
    ]
    assert {scope.rstrip("0123") for scope in changed_scopes} == {"conv"}


def test_proxyless_saves_under_a_third_of_the_activations_of_darts(start_search):
    def measure_saved_bytes(strategy):
        search, trial = start_search(strategy, {"channels": 16, "cells": 3})
        sizes = []
        saved = {}

        def record_saved_tensor(tensor):
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        for step in (
            search.learn,
            lambda *a: search.context.trainer.run_train_step(*a, search.paths(0.5)),
        ):
            saved.clear()
            with torch.autograd.graph.saved_tensors_hooks(
                record_saved_tensor, lambda tensor: tensor
            ):
                step(trial, 0.5)
            sizes.append(sum(saved.values()))
        return max(sizes)

    assert measure_saved_bytes("proxyless") < measure_saved_bytes("darts") / 3


def test_latency_gradient_favors_the_faster_operation_and_scales_with_the_limit(start_search):
    def compute_latency_gradient(limit_ms):
        search, trial = start_search(
            "proxyless", {"channels": 32, "cells": 3}, max_latency_ms=limit_ms
        )
        search.learn(trial, 0.5)
        names = search.choices["normal 0>2"]
        batch = search.judging_example(trial)
        pairs = {g: sample_pair(a) for g, a in search.alpha.items()}
        pairs["normal 0>2"] = torch.tensor([names.index("conv"), names.index("identity")])
        with_latency_term = search.compute_pair_gradients(trial, batch, pairs)["normal 0>2"]
        search.latency_table = {}
        return (
            with_latency_term - search.compute_pair_gradients(trial, batch, pairs)["normal 0>2"]
        ).tolist()

    conv, identity = compute_latency_gradient(0.001)
    assert conv > 0 > identity
    assert abs(compute_latency_gradient(10_000)[0]) < conv / 1000


def test_one_shot_drops_paths_at_an_increasing_rate_and_keeps_one_per_node(start_search):
    search, _ = start_search("oneshot")
    assert len(search.paths(0.0)["normal 0>2"]) == 6
    mixings = [search.paths(1.0) for _ in range(400)]
    assert all(mixing["normal 0>2"] or mixing["normal 1>2"] for mixing in mixings)
    kept_fraction = sum(len(mixing["normal 0>3"]) for mixing in mixings) / (6 * 400)
    assert kept_fraction == pytest.approx(1 - 0.05 ** (1 / 6), abs=0.03)

"""ProxylessNAS (Cai et al., 2019): binary gates, so that a step needs the memory of one path."""

from typing import Any

import torch
from torch import Tensor

from nas_core.export.latency_table import measure_latency_table
from nas_core.nn.mixing import Path
from nas_core.planning.proxyless import ALPHA_STEP_INTERVAL
from nas_core.planning.tasks import get_task_rules
from nas_core.search.strategy import SearchContext
from nas_core.search.supernet import SupernetSearch, freeze_weights
from nas_core.training.objective import TrainingBatch
from nas_core.training.trial import Trial

LATENCY_LOSS_WEIGHT = 0.1


class Proxyless(SupernetSearch):
    """Updates α for one sampled pair of operations per edge."""

    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        alphas = self.alpha.items()
        self._second_moments = {group: torch.zeros_like(alpha) for group, alpha in alphas}
        self._update_counts = {group: torch.zeros_like(alpha) for group, alpha in alphas}
        self.latency_table: dict[str, list[float]] = {}
        """Each operation's milliseconds by group. Empty without `max_latency_ms`."""

    def learn(self, trial: Trial, progress: float) -> None:
        if self.context.trainer.clock.steps % ALPHA_STEP_INTERVAL:
            return
        if self.context.plan.max_latency_ms and not self.latency_table:
            self.latency_table = self.process_group.broadcast_object(
                self._measure_latency_table(trial)
            )
        pairs = {group: sample_pair(alpha) for group, alpha in self.alpha.items()}
        gradients = self.compute_pair_gradients(trial, self.judging_example(trial), pairs)
        for group, pair in pairs.items():
            if gradients[group].isfinite().all():
                self.update_pair(group, pair, gradients[group])
        self.architecture_steps += 1

    def compute_pair_gradients(
        self, trial: Trial, batch: TrainingBatch, pairs: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the loss's gradient for the α of each pair, whose first operation is active."""
        gates = {}
        mixing = {}
        for group, pair in pairs.items():
            gates[group] = torch.eye(len(pair))[0].clone().requires_grad_()
            gated_choices = zip(pair.tolist(), gates[group].to(self.device).unbind(), strict=True)
            mixing[group] = [
                Path(choice, gate, detached=index > 0)
                for index, (choice, gate) in enumerate(gated_choices)
            ]
        with freeze_weights(trial):
            loss = self.loss(trial, batch, mixing)
        if loss.requires_grad:
            local_gradients = torch.autograd.grad(loss, [*gates.values()], materialize_grads=True)
        else:
            local_gradients = tuple(torch.zeros_like(gate) for gate in gates.values())
        gate_gradients = dict(
            zip(pairs, self.process_group.all_reduce_mean(local_gradients), strict=True)
        )
        latency_gradients = self._compute_latency_gradients()
        alpha_gradients = {}
        for group, pair in pairs.items():
            gate_gradient = gate_gradients[group]
            if latency_gradients:
                gate_gradient = gate_gradient + latency_gradients[group][pair]
            probabilities = self.alpha[group][pair].softmax(0)
            alpha_gradients[group] = probabilities * (gate_gradient - probabilities @ gate_gradient)
        return alpha_gradients

    def update_pair(self, group: str, pair: Tensor, gradient: Tensor) -> None:
        """Apply Adam without momentum to the pair. Other operations keep their probabilities."""
        alpha = self.alpha[group]
        second_moments = self._second_moments[group]
        update_counts = self._update_counts[group]
        _, beta2 = self.settings.alpha.betas
        log_mass = alpha[pair].logsumexp(0)
        update_counts[pair] += 1
        second_moments[pair] = second_moments[pair].lerp(gradient.square(), 1 - beta2)
        denominator = (second_moments[pair] / (1 - beta2 ** update_counts[pair])).sqrt() + 1e-8
        updated = alpha[pair] - self.settings.alpha.learning_rate * gradient / denominator
        alpha[pair] = updated + log_mass - updated.logsumexp(0)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "squares": self._second_moments,
            "updates": self._update_counts,
            "latency": self.latency_table,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._second_moments = state["squares"]
        self._update_counts = state["updates"]
        self.latency_table = state["latency"]

    def _measure_latency_table(self, trial: Trial) -> dict[str, list[float]]:
        report = self.context.components.environment.dataset.report
        rules = get_task_rules(report.task)
        inputs_per_image = rules.count_inputs_per_image(report, self.blueprint.image)
        return measure_latency_table(trial.network, self.settings.space, inputs_per_image)

    def _compute_latency_gradients(self) -> dict[str, Tensor]:
        """Return the gradient of the term 0.1·(latency - limit)/limit for each gate."""
        plan = self.context.plan
        weight = LATENCY_LOSS_WEIGHT * plan.latency_scale / (plan.max_latency_ms or 1)
        return {group: weight * torch.tensor(row) for group, row in self.latency_table.items()}


def sample_pair(alpha: Tensor) -> Tensor:
    """Sample two operations by their probabilities, and then one of those two to come first."""
    pair = alpha.softmax(0).multinomial(min(2, len(alpha)))
    return pair.roll(int(alpha[pair].softmax(0).multinomial(1)))

"""DARTS (Liu et al., 2019): every candidate operation runs, weighted by the softmax of α."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from nas_core.nn.mixing import Mixing, Path
from nas_core.search.strategy import SearchContext
from nas_core.search.supernet import SupernetSearch, freeze_weights
from nas_core.training.objective import TrainingBatch
from nas_core.training.optimizers import Adam
from nas_core.training.trial import Trial

PERTURBATION_NORM = 0.01
"""The norm of the weight perturbation in the second-order finite difference."""


class Darts(SupernetSearch):
    """Optimizes α by gradient descent on the held-out loss."""

    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        recipe = self.settings.alpha
        self._alphas = [alpha.requires_grad_() for alpha in self.alpha.values()]
        self._alpha_sizes = [len(alpha) for alpha in self._alphas]
        self._optimizer = Adam(
            self._alphas, recipe.learning_rate, recipe.weight_decay, recipe.betas, decoupled=False
        )

    def has_static_graph(self, trial: Trial) -> bool:
        return True  # Every step runs all paths.

    @torch.no_grad()
    def paths(self, progress: float) -> Mixing:
        return self._make_mixing(self._flatten_alpha())

    def learn(self, trial: Trial, progress: float) -> None:
        recipe = self.settings.alpha
        held_out_batch = self.judging_example(trial)
        if recipe.second_order:
            train_batch = self.context.trainer.load_next_batch(trial)
            gradients = self.compute_second_order_gradients(trial, train_batch, held_out_batch)
        else:
            gradients = self._compute_alpha_gradients(trial, held_out_batch)
        if not torch.cat([*gradients]).isfinite().all():
            return
        decay_weight = (
            recipe.beta_decay * (progress - recipe.frozen_fraction) / (1 - recipe.frozen_fraction)
        )
        decay_per_edge = decay_weight / len(self.alpha)
        for alpha, gradient in zip(self._alphas, gradients, strict=True):
            # Beta-decay adds the edges' mean logsumexp(α), whose gradient is the softmax.
            alpha.grad = gradient + decay_per_edge * alpha.detach().softmax(0)
        self._optimizer.step()
        self.architecture_steps += 1

    def compute_second_order_gradients(
        self, trial: Trial, train_batch: TrainingBatch, held_out_batch: TrainingBatch
    ) -> Sequence[Tensor]:
        """Return α's gradient of the held-out loss after a virtual SGD step on `train_batch`."""
        weights = trial.parameters
        alpha_count = len(self._alphas)
        average = self.process_group.all_reduce_mean
        with _restore_weights_on_exit(trial):
            train_loss = self.loss(trial, train_batch, self.paths(0))
            update = trial.compute_sgd_update(average(_compute_gradients(train_loss, weights)))
            _add_scaled(weights, update, -trial.learning_rate)
            mixing = self._make_mixing(self._flatten_alpha())
            held_out_loss = self.loss(trial, held_out_batch, mixing)
            gradients = _compute_gradients(held_out_loss, [*self._alphas, *weights])
        alpha_gradients = average(gradients[:alpha_count])
        weight_gradients = average(gradients[alpha_count:])
        # A central difference along `weight_gradients` approximates the mixed second derivative.
        gradient_norm = torch.nn.utils.get_total_norm(weight_gradients).item()
        epsilon = PERTURBATION_NORM / max(gradient_norm, 1e-12)
        perturbed_gradients = []
        for sign in (1, -1):
            # The perturbation is so small that bfloat16 or TF32 would round most of it away.
            with (
                _restore_weights_on_exit(trial),
                torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
            ):
                _add_scaled(weights, weight_gradients, sign * epsilon)
                perturbed_gradients.append(
                    self._compute_alpha_gradients(trial, train_batch, full_precision=True)
                )
        return [
            gradient - trial.learning_rate * (plus - minus) / (2 * epsilon)
            for gradient, plus, minus in zip(alpha_gradients, *perturbed_gradients, strict=True)
        ]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"adam": self._optimizer.dump_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._optimizer.load_state(state["adam"])

    def _flatten_alpha(self) -> Tensor:
        return torch.cat(self._alphas).to(self.device)

    def _make_mixing(self, flat_alpha: Tensor) -> Mixing:
        return {
            group: [Path(index, weight) for index, weight in enumerate(alpha.softmax(0).unbind())]
            for group, alpha in zip(self.alpha, flat_alpha.split(self._alpha_sizes), strict=True)
        }

    def _compute_alpha_gradients(
        self, trial: Trial, batch: TrainingBatch, full_precision: bool = False
    ) -> Sequence[Tensor]:
        objective = self.context.components.objective
        flat_alpha = self._flatten_alpha().detach()

        def compute_gradient() -> Tensor:
            leaf = flat_alpha.detach().requires_grad_()
            with freeze_weights(trial):
                mixing = self._make_mixing(leaf)
                loss = objective.compute_loss(trial.network, batch, mixing, full_precision)
                return _compute_gradients(loss, [leaf])[0]

        graph_name = None if full_precision else "alpha"
        gradient = trial.graph_cache.run(graph_name, compute_gradient, [flat_alpha, *batch])
        return self.process_group.all_reduce_mean(gradient.cpu().split(self._alpha_sizes))


def _compute_gradients(loss: Tensor, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    return torch.autograd.grad(loss, inputs, materialize_grads=True)


@torch.no_grad()
def _add_scaled(weights: Sequence[Tensor], direction: Sequence[Tensor], scale: float) -> None:
    torch._foreach_add_(list(weights), list(direction), alpha=scale)


@contextmanager
def _restore_weights_on_exit(trial: Trial) -> Iterator[None]:
    """This includes the batch-norm statistics."""
    tensors = list(trial.network.weights().values())
    backups = [tensor.clone() for tensor in tensors]
    try:
        yield
    finally:
        for tensor, backup in zip(tensors, backups, strict=True):
            tensor.copy_(backup)

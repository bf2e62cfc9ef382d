"""Optimizers built on torch's fused functions.

`torch.optim`'s classes import torch's compiler, which would delay every job's start by seconds.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from nas_core.schema.plan import Recipe

MUON_MOMENTUM = 0.6
ADAM_RATE_PER_MUON_RATE = 0.05
GATE_RATE_PER_MUON_RATE = 0.2
"""A new layer's gate must become non-zero within its short training."""
# Keller Jordan's coefficients, which push all singular values towards one in few iterations.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


Rate = Tensor | float


@dataclass
class Optimizer(ABC):
    """Updates `weights` at the learning rate `rate`. State is created on first use."""

    weights: Sequence[Tensor]
    rate: float
    state: dict[Tensor, dict[str, Tensor]] = field(default_factory=dict, init=False)

    @torch.no_grad()
    def step(self, rate_factor: Rate = 1.0) -> None:
        """Update the weights that have a gradient, and then clear their gradients."""
        if not (active := [weight for weight in self.weights if weight.grad is not None]):
            return
        for weight in active:
            if weight not in self.state:
                self.state[weight] = self._make_initial_state(weight)
        self._update(active, self.rate * rate_factor)
        for weight in active:
            weight.grad = None

    def dump_state(self) -> list[Any]:
        """Return the state for a checkpoint, as pairs of a weight's index and its tensors."""
        indexed = enumerate(self.weights)
        return [(index, self.state[weight]) for index, weight in indexed if weight in self.state]

    @torch.no_grad()
    def load_state(self, stored: list[Any]) -> None:
        """Restore the state that `dump_state` returned."""
        for index, saved_tensors in stored:
            weight = self.weights[index]
            # New tensors have the weight's device and memory format, which stored ones have lost.
            self.state[weight] = self._make_initial_state(weight)
            for name, tensor in self.state[weight].items():
                tensor.copy_(saved_tensors[name])

    def _list_state(self, name: str, weights: list[Tensor]) -> list[Any]:
        return [self.state[weight][name] for weight in weights]

    @abstractmethod
    def _make_initial_state(self, weight: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def _update(self, weights: list[Tensor], rate: Rate) -> None: ...


@dataclass
class Sgd(Optimizer):
    """SGD with momentum."""

    momentum: float
    weight_decay: float

    def _make_initial_state(self, weight: Tensor) -> dict[str, Tensor]:
        return {"momentum_buffer": torch.zeros_like(weight)}

    def _update(self, weights: list[Tensor], rate: Rate) -> None:
        sgd(
            weights,
            _list_gradients(weights),
            self._list_state("momentum_buffer", weights),
            fused=True,
            lr=cast(float, rate),
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            dampening=0,
            nesterov=False,
            maximize=False,
        )


@dataclass
class Adam(Optimizer):
    """Adam or AdamW."""

    weight_decay: float
    betas: tuple[float, float] = (0.9, 0.999)
    decoupled: bool = True
    """Whether weight decay is decoupled, as in AdamW."""

    def _make_initial_state(self, weight: Tensor) -> dict[str, Tensor]:
        averages = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        return averages | {"step": weight.new_zeros((), dtype=torch.float32)}

    def _update(self, weights: list[Tensor], rate: Rate) -> None:
        adam(
            weights,
            _list_gradients(weights),
            self._list_state("exp_avg", weights),
            self._list_state("exp_avg_sq", weights),
            [],
            self._list_state("step", weights),
            fused=True,
            lr=rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=self.weight_decay,
            decoupled_weight_decay=self.decoupled,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


@dataclass
class FilterMuon(Optimizer):
    """Muon for convolutions that feed a norm: orthogonalized steps at a constant weight norm.

    The rate is then the relative change per step. `torch.optim.Muon` takes only matrices,
    and always computes in bfloat16, which is very slow on many processors.
    """

    dtype: torch.dtype

    def _make_initial_state(self, weight: Tensor) -> dict[str, Tensor]:
        return {"velocity": torch.zeros_like(weight), "norm": weight.norm()}

    def _update(self, weights: list[Tensor], rate: Rate) -> None:
        # Filters of one shape are batched: a supernet has hundreds of small ones.
        weights_by_shape = defaultdict(list)
        for weight in weights:
            weights_by_shape[weight.shape].append(weight)
        for same_shape in weights_by_shape.values():
            self._update_same_shape(same_shape, rate)

    def _update_same_shape(self, weights: list[Tensor], rate: Rate) -> None:
        gradients = _list_gradients(weights)
        velocities = self._list_state("velocity", weights)
        norms = torch.stack(self._list_state("norm", weights)).view(-1, 1, 1)
        torch._foreach_mul_(velocities, MUON_MOMENTUM)
        torch._foreach_add_(velocities, gradients)
        directions = _stack_as_matrices(
            torch._foreach_add(gradients, velocities, alpha=MUON_MOMENTUM)
        )
        updated = _stack_as_matrices(weights)
        updates = _orthogonalize(directions, self.dtype)
        updated.addcmul_(updates, norms * (rate / -(len(weights[0]) ** 0.5)))
        # Keeping a weight's initial norm preserves the function that a mutant inherited.
        updated.mul_(norms / _compute_norms(updated))
        filters, channels, height, width = weights[0].shape
        updated = updated.view(-1, filters, height, width, channels).permute(0, 1, 4, 2, 3)
        torch._foreach_copy_(weights, updated.unbind())


def _list_gradients(weights: list[Tensor]) -> list[Tensor]:
    return [cast(Tensor, weight.grad) for weight in weights]


def _stack_as_matrices(filters: Sequence[Tensor]) -> Tensor:
    """In this order, channels-last tensors are copied contiguously."""
    return torch.stack([tensor.permute(0, 2, 3, 1) for tensor in filters]).flatten(2)


def _compute_norms(matrices: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    return norms.clamp(min=1e-20)


def _orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices / _compute_norms(matrices)).to(dtype)
    x = x.mT if is_tall else x
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(3):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear
        )
    return x.mT if is_tall else x


def make_optimizers(
    parameters: Sequence[Tensor], recipe: Recipe, dtype: torch.dtype, head: Sequence[Tensor] = ()
) -> list[Optimizer]:
    """Return optimizers that together cover `parameters`, of which `head` is a subset."""
    rate = recipe.learning_rate
    decay = recipe.weight_decay
    if recipe.optimizer == "sgd":
        return [Sgd(parameters, rate, recipe.momentum, decay)]
    if recipe.optimizer == "adamw" and recipe.head_rate_factor != 1:
        head_weights = set(head)
        body = [weight for weight in parameters if weight not in head_weights]
        return [Adam(body, rate, decay), Adam(head, rate * recipe.head_rate_factor, decay)]
    if recipe.optimizer == "adamw":
        return [Adam(parameters, rate, decay)]
    # Depthwise filters are independent of each other, so there is nothing to orthogonalize.
    filters = [weight for weight in parameters if weight.ndim == 4 and weight.shape[1] > 1]
    gates = [weight for weight in parameters if weight.ndim == 0]
    adam_parameters = [
        weight
        for weight in parameters
        if weight.ndim in (1, 2) or (weight.ndim == 4 and weight.shape[1] == 1)
    ]
    optimizers = (
        FilterMuon(filters, rate, dtype),
        Adam(adam_parameters, rate * ADAM_RATE_PER_MUON_RATE, decay),
        Adam(gates, rate * GATE_RATE_PER_MUON_RATE, weight_decay=0),
    )
    return [optimizer for optimizer in optimizers if optimizer.weights]

"""The training state of one network over one stage."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from nas_core.core.serialization import from_json, to_json
from nas_core.distributed.process_group import SINGLE_PROCESS, GradientReducer, ProcessGroup
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.layers import DropPath
from nas_core.nn.network import Network
from nas_core.schema.plan import Precision, Stage
from nas_core.training.auxiliary import AuxiliaryLoss, build_auxiliary_head
from nas_core.training.cuda_graphs import CudaGraphCache
from nas_core.training.losses import TASK_LOSS, LossTerm, compute_task_loss
from nas_core.training.optimizers import make_optimizers
from nas_core.training.schedules import compute_rate_factor


class Trial:
    """A network with its loss terms, its optimizers and its position in the stage's schedule."""

    def __init__(
        self,
        network: Network,
        stage: Stage,
        precision: Precision,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        assert stage.length is not None
        self.network = network.train()
        self.stage = stage
        self.recipe = stage.recipe
        self.length = stage.length
        self.elapsed = 0.0
        """The completed part of `length`."""
        self.process_group = SINGLE_PROCESS if stage.is_per_rank else process_group
        """The ranks that train this network together."""
        self.modules = nn.ModuleList([network])
        self.loss_terms: dict[str, LossTerm] = {TASK_LOSS: compute_task_loss}
        self.auxiliary_head = (
            build_auxiliary_head(network) if self.recipe.auxiliary_weight else None
        )
        if self.auxiliary_head:
            self.modules.append(self.auxiliary_head)
            self.loss_terms["auxiliary"] = AuxiliaryLoss(
                self.auxiliary_head, self.recipe.auxiliary_weight
            )
        self.parameters: list[Tensor] = [
            parameter for parameter in self.modules.parameters() if parameter.requires_grad
        ]
        self._exchange = (
            self._make_gradient_exchange() if self.process_group.world_size > 1 else None
        )
        head_parameters = list(network.layers[-1].parameters())
        dtype = getattr(torch, precision)
        self._optimizers = make_optimizers(self.parameters, self.recipe, dtype, head_parameters)
        self.graph_cache = CudaGraphCache(self.parameters[0].device)
        self._drop_paths = [layer for layer in network.layers if isinstance(layer, DropPath)]

    def _make_gradient_exchange(self) -> GradientReducer:
        buffers = self.modules.named_buffers()
        running_statistics = [buffer for name, buffer in buffers if ".running_" in name]
        return GradientReducer(self.process_group, self.parameters, running_statistics)

    @property
    def learning_rate(self) -> float:
        """At the current position in the schedule."""
        progress = min(1.0, self.elapsed / self.length) if self.length else 1.0
        return self.recipe.learning_rate * compute_rate_factor(self.recipe, progress)

    def set_length(self, length: float) -> None:
        """Move the end of the schedule to `length`."""
        self.length = length
        self.stage = replace(self.stage, length=length)

    def set_progress(self, progress: Tensor | float) -> None:
        """Update the drop-path probability, which increases with `progress`."""
        rate = self.recipe.drop_path * progress if self.recipe.drop_path else None
        for layer in self._drop_paths:
            layer.rate = rate

    def compute_gradients(self, loss: Tensor) -> Sequence[Tensor | None]:
        """Return a gradient for each of `parameters`, or None if `loss` does not depend on it."""
        loss.backward()  # Unlike `autograd.grad`, it gives a gradient its parameter's layout.
        gradients = [parameter.grad for parameter in self.parameters]
        for parameter in self.parameters:
            parameter.grad = None
        return gradients

    def apply_gradients(
        self, gradients: Sequence[Tensor | None], progress: float, use_cuda_graph: bool = False
    ) -> None:
        """Average `gradients` over the ranks and step. A parameter without one is not updated."""
        if self._exchange:
            gradients = self._exchange.average(gradients)
        rate_factor = self.graph_cache.make_scalar_input(compute_rate_factor(self.recipe, progress))

        def step_optimizers() -> None:
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient
            if self.recipe.max_gradient_norm:
                torch.nn.utils.clip_grad_norm_(
                    self.parameters, self.recipe.max_gradient_norm, foreach=True
                )
            for optimizer in self._optimizers:
                optimizer.step(rate_factor)

        name = "optimizer_step" if use_cuda_graph else None
        self.graph_cache.run(name, step_optimizers, [rate_factor, *gradients])

    @torch.no_grad()
    def compute_sgd_update(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """Return what SGD would subtract from `parameters` at a learning rate of 1."""
        state = self._optimizers[0].state
        updates = []
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            update = gradient + self.recipe.weight_decay * parameter
            if parameter in state:
                update = update + self.recipe.momentum * state[parameter]["momentum_buffer"]
            updates.append(update)
        return updates

    def state_dict(self) -> dict[str, Any]:
        """Return the network, the stage and the training state, for a checkpoint."""
        return {
            "blueprint": to_json(self.network.blueprint),
            "weights": self.network.weights(),
            "auxiliary": self.auxiliary_head.state_dict() if self.auxiliary_head else None,
            "stage": to_json(self.stage),
            "used": self.elapsed,
            "optimisers": [optimizer.dump_state() for optimizer in self._optimizers],
        }

    @classmethod
    def from_state_dict(
        cls,
        state: dict[str, Any],
        precision: Precision,
        device: torch.device,
        process_group: ProcessGroup,
    ) -> "Trial":
        """Rebuild the trial that `state_dict` saved."""
        network = Network(Blueprint.from_json(state["blueprint"]), state["weights"]).to(device)
        trial = cls(network, from_json(Stage, state["stage"], "stage"), precision, process_group)
        trial.elapsed = state["used"]
        if trial.auxiliary_head:
            trial.auxiliary_head.load_state_dict(state["auxiliary"])
        for optimizer, optimizer_state in zip(trial._optimizers, state["optimisers"], strict=True):
            optimizer.load_state(optimizer_state)
        return trial

"""The one training loop."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nas_core.data.batches import BatchLoader, RankSlice, StreamPosition
from nas_core.data.decoding import scale_size
from nas_core.data.splits import Indices
from nas_core.nn.mixing import Mixing, has_weights_for_all_paths
from nas_core.training.batch_norm import make_recalibrated_copy
from nas_core.training.budget_clock import BudgetClock
from nas_core.training.components import TrainingComponents
from nas_core.training.losses import TASK_LOSS, sum_losses
from nas_core.training.objective import TrainingBatch
from nas_core.training.prefetcher import DevicePrefetcher
from nas_core.training.trial import Trial

StepFunction = Callable[[Trial, float], Tensor]
"""Runs one step of a trial at a progress from 0 to 1, and returns its loss."""

_TRAIN_STREAM = 0
_HOLDOUT_STREAM = 1


class Trainer:
    """Trains all of a job's trials from one stream of batches, so that none repeats another's."""

    def __init__(self, components: TrainingComponents, clock: BudgetClock) -> None:
        self.components = components
        self.clock = clock
        self._environment = environment = components.environment
        self.flip = environment.plan.flip
        """Whether batches are augmented with horizontal flips."""
        self._flip_test_positions = list(environment.plan.flip_test_positions)
        self._loaders = [
            BatchLoader(
                environment.dataset, environment.splits.train_rows, environment.plan.seed + stream
            )
            for stream in (_TRAIN_STREAM, _HOLDOUT_STREAM)
        ]
        self._prefetchers = [DevicePrefetcher(environment.device) for _ in self._loaders]

    def set_train_rows(self, rows: Indices) -> None:
        """Train the weights on `rows` from now on."""
        self._loaders[_TRAIN_STREAM].rows = rows

    def hold_out_rows(self, fraction: float) -> None:
        """Move `fraction` of the training rows to the stream that evaluates architectures."""
        splits = self._environment.splits
        is_held_out = splits.select_holdout(splits.train_rows, fraction)
        if is_held_out.any():
            self._loaders[_TRAIN_STREAM].rows = splits.train_rows[~is_held_out]
            self._loaders[_HOLDOUT_STREAM].rows = splits.train_rows[is_held_out]

    def iterate_steps(
        self,
        trial: Trial,
        run_step: StepFunction | None = None,
        synchronize: Callable[[], object] | None = None,
    ) -> Generator[Tensor, None, None]:
        """Train `trial` to its end, yielding each step's loss. A checkpoint is valid at any yield.

        `synchronize` is called after each step, and must synchronize the clock.
        """
        clock = self.clock
        run_step = run_step or self.run_train_step
        synchronize = synchronize or clock.synchronize
        self.broadcast_state(trial)
        clock.synchronize()
        trial_start = clock.spent - trial.elapsed
        step_length = clock.rate if clock.unit == "steps" else 0.0
        try:
            # A step runs if its midpoint, estimated from the previous step, is within the schedule.
            while (midpoint := trial.elapsed + step_length / 2) < trial.length:
                loss = run_step(trial, midpoint / trial.length)
                trial.graph_cache.limit_queued_steps()
                clock.steps += 1
                synchronize()
                elapsed = clock.spent - trial_start
                step_length = elapsed - trial.elapsed
                trial.elapsed = elapsed
                self._test_flips_if_due(trial)
                yield loss.detach()
        finally:
            for loader in self._loaders:
                loader.close()

    def run_train_step(self, trial: Trial, progress: float, mixing: Mixing | None = None) -> Tensor:
        """Update the weights on the next batch, and return its task loss."""
        objective = self.components.objective
        raw_batch = self._load_raw_batch(trial, _TRAIN_STREAM)
        progress_input = trial.graph_cache.make_scalar_input(progress)

        def run_forward_backward() -> tuple[Tensor, Sequence[Tensor | None]]:
            trial.set_progress(progress_input)
            batch = self._augment(trial, *raw_batch)
            logits = objective.compute_logits(trial.network, batch, mixing)
            losses = {
                name: term(objective, batch, logits) for name, term in trial.loss_terms.items()
            }
            return losses[TASK_LOSS].detach(), trial.compute_gradients(sum_losses(losses))

        path_weights = [path.weight for paths in (mixing or {}).values() for path in paths]
        is_static = mixing is None or has_weights_for_all_paths(trial.network.blueprint, mixing)
        loss, gradients = trial.graph_cache.run(
            "forward_backward" if is_static else None,
            run_forward_backward,
            [progress_input, *raw_batch, *path_weights],
        )
        loss = loss.clone()  # The next graph may overwrite it.
        trial.apply_gradients(gradients, progress, use_cuda_graph=is_static)
        return loss

    def load_next_batch(self, trial: Trial, held_out: bool = False) -> TrainingBatch:
        """Return this rank's next batch of the training rows, or of the held-out rows."""
        stream = _HOLDOUT_STREAM if held_out else _TRAIN_STREAM
        return self._augment(trial, *self._load_raw_batch(trial, stream))

    def get_global_batch_size(self, trial: Trial) -> int:
        """Return the images per step over all ranks."""
        local_batch_size = self._environment.get_local_batch_size(trial.stage, trial.process_group)
        return local_batch_size * self._environment.process_group.world_size

    def broadcast_state(self, trial: Trial) -> None:
        """Copy the leader's weights and random generators to all ranks.

        The ranks then sample the same paths and take the same steps, except that different
        processors round differently.
        """
        if trial.process_group.world_size > 1:
            local_state = [trial.modules.state_dict(), self.state_dict()]
            weights, trainer_state = trial.process_group.broadcast_object(local_state)
            trial.modules.load_state_dict(weights)
            self.load_state_dict(trainer_state)

    def _load_raw_batch(self, trial: Trial, stream: int) -> list[Tensor]:
        process_group = self._environment.process_group
        prefetcher = self._prefetchers[stream]
        batch = self._loaders[stream].next_batch(
            self._environment.get_read_size(trial.network.blueprint),
            self.get_global_batch_size(trial),
            RankSlice(process_group.rank, process_group.world_size),
            prefetcher.capacity_bytes,
        )
        return prefetcher.transfer(batch)

    def _augment(self, trial: Trial, images: Tensor, labels: Tensor) -> TrainingBatch:
        blueprint = trial.network.blueprint
        objective = self.components.objective
        batch = objective.make_batch(images, labels, blueprint, trial.recipe, self.flip)
        if trial.stage.resolution_scale == 1:
            return batch
        size = scale_size(blueprint.size, trial.stage.resolution_scale)
        return batch._replace(inputs=F.interpolate(batch.inputs, size, mode="bilinear"))

    def _test_flips_if_due(self, trial: Trial) -> None:
        spent = self.clock.spent
        positions = self._flip_test_positions
        if self.flip or not positions or spent < positions[0]:
            return
        if trial.network.blueprint.is_supernet or trial.stage.is_per_rank:
            return
        network = make_recalibrated_copy(trial, self.components)
        self.flip = self.components.validator.is_flip_safe(network)
        if self.flip:
            trial.graph_cache.clear()
        self._flip_test_positions = [position for position in positions if position > spent]

    def state_dict(self) -> dict[str, Any]:
        """Return the flip state, the loaders' positions and the RNG states, for a checkpoint."""
        device = self._environment.device
        return {
            "flip": self.flip,
            "flip_tests": self._flip_test_positions,
            "positions": [loader.position for loader in self._loaders],
            "cpu_generator": torch.get_rng_state(),
            "cuda_generator": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the state that `state_dict` returned."""
        device = self._environment.device
        self.flip = state["flip"]
        self._flip_test_positions = state["flip_tests"]
        for loader, position in zip(self._loaders, state["positions"], strict=True):
            loader.position = StreamPosition(*position)
        torch.set_rng_state(state["cpu_generator"])
        if state["cuda_generator"] is not None and device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda_generator"], device)

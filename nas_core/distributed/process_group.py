"""The ranks that train one job together. Every collective is built on one all-reduce."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nas_core.core.tensor_serialization import (
    bytes_to_tensor,
    deserialize_with_tensors,
    serialize_with_tensors,
)
from nas_core.schema.reports import Collectives


class ProcessGroup:
    """A group of one process, and the base class of the backends.

    Every rank must call the same methods in the same order.
    """

    collectives: Collectives | None = None
    """The backend's name."""
    rank = 0
    world_size = 1

    @property
    def is_leader(self) -> bool:
        """Whether this is rank 0."""
        return self.rank == 0

    def all_reduce_sum(self, tensor: Tensor) -> None:
        """Replace a contiguous tensor with its sum over the ranks, bitwise equal on each."""

    def destroy_group(self) -> None:
        """Wait for all ranks, and shut the backend down."""

    def all_reduce_mean(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return each tensor's mean over the ranks, from a single all-reduce."""
        if self.world_size == 1:
            return tensors
        buffer = torch.cat([tensor.detach().flatten() for tensor in tensors])
        self.all_reduce_sum(buffer)
        parts = buffer.div_(self.world_size).split([tensor.numel() for tensor in tensors])
        return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def all_gather_object(self, value: Any) -> list[Any]:
        """Return every rank's `value`: JSON values and tensors, which may arrive on the CPU."""
        if self.world_size == 1:
            return [value]
        local_bytes = bytes_to_tensor(serialize_with_tensors(value))
        byte_counts = torch.zeros(self.world_size, dtype=torch.int64)
        byte_counts[self.rank] = len(local_bytes)
        self.all_reduce_sum(byte_counts)
        total_bytes = int(byte_counts.sum())
        # The buffer is int64, because Horovod cannot all-reduce uint8.
        buffer = torch.zeros(total_bytes // 8 + 1, dtype=torch.int64)
        parts = buffer.view(torch.uint8)[:total_bytes].split(byte_counts.tolist())
        parts[self.rank].copy_(local_bytes)
        self.all_reduce_sum(buffer)
        return [deserialize_with_tensors(part.numpy().tobytes()) for part in parts]

    def broadcast_object(self, value: Any) -> Any:
        """Return rank 0's `value` on every rank."""
        return self.all_gather_object(value if self.is_leader else None)[0]


SINGLE_PROCESS = ProcessGroup()


class GradientReducer:
    """Averages a step's gradients, and the norms' running statistics, in a single all-reduce."""

    def __init__(
        self,
        process_group: ProcessGroup,
        parameters: Sequence[Tensor],
        statistics: Sequence[Tensor],
    ) -> None:
        self._process_group = process_group
        self._statistics = list(statistics)
        tensors = [*parameters, *statistics]
        sizes = [len(parameters), *(tensor.numel() for tensor in tensors)]
        self._buffer = parameters[0].new_zeros(sum(sizes))
        self._has_gradient, *parts = self._buffer.split(sizes)
        # With each tensor's own strides, so that copying channels-last filters is sequential.
        views = [
            part.as_strided(tensor.shape, tensor.stride())
            for part, tensor in zip(parts, tensors, strict=True)
        ]
        self._gradient_views = views[: len(parameters)]
        self._statistic_views = views[len(parameters) :]

    @torch.no_grad()
    def average(self, local_gradients: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        """Return the mean gradients, and average the statistics in place.

        A parameter that no rank used gets None, so that weight decay does not change it either.
        """
        gradient_pairs = [
            (view, gradient)
            for view, gradient in zip(self._gradient_views, local_gradients, strict=True)
            if gradient is not None
        ]
        statistic_pairs = zip(self._statistic_views, self._statistics, strict=True)
        destinations, sources = zip(*gradient_pairs, *statistic_pairs, strict=True)
        self._buffer.zero_()
        torch._foreach_copy_(destinations, sources)
        has_all_gradients = len(gradient_pairs) == len(local_gradients)
        if has_all_gradients:
            self._has_gradient.fill_(1)
        else:
            mask = [gradient is not None for gradient in local_gradients]
            self._has_gradient.copy_(torch.tensor(mask))
        self._process_group.all_reduce_sum(self._buffer)
        self._buffer.div_(self._process_group.world_size)
        if self._statistics:
            torch._foreach_copy_(self._statistics, self._statistic_views)
        if has_all_gradients:  # The mask is all true, and reading it would synchronize the GPU.
            return self._gradient_views
        return [
            view if is_used else None
            for view, is_used in zip(self._gradient_views, self._has_gradient.tolist(), strict=True)
        ]

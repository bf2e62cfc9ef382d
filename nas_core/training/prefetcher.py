"""Copies batches to the device without stalling it."""

import numpy as np
import torch
from torch import Tensor

from nas_core.data.batches import Batch

RESIDENT_MEMORY_FRACTION = 0.1
"""Of a GPU's free memory. A training set up to this size stays on the GPU."""


class DevicePrefetcher:
    """Transfers each batch, or indexes a copy of the whole training set on the GPU."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._copy_stream: torch.cuda.Stream | None = None
        self._resident: tuple[np.ndarray, list[Tensor]] | None = None
        """The host's images, and the device's copies of the images and labels."""
        self.capacity_bytes = 0.0
        if device.type == "cuda":
            self._copy_stream = torch.cuda.Stream(device)
            self.capacity_bytes = RESIDENT_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]

    def transfer(self, batch: Batch) -> list[Tensor]:
        """Return the batch's images and labels on the device."""
        if batch.indices is None:
            return [self._copy_to_device(batch.images), self._copy_to_device(batch.labels)]
        if not self._resident or self._resident[0] is not batch.images:
            arrays = batch.images, batch.labels
            tensors = [torch.from_numpy(array).to(self._device) for array in arrays]
            self._resident = batch.images, tensors
        indices = self._copy_to_device(batch.indices)
        return [tensor.index_select(0, indices) for tensor in self._resident[1]]

    def _copy_to_device(self, array: np.ndarray) -> Tensor:
        """Copy from pinned memory on a separate stream, to overlap with the previous step."""
        if self._copy_stream is None:
            return torch.from_numpy(array)
        main_stream = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(self._copy_stream):
            copy = torch.from_numpy(array).pin_memory().to(self._device, non_blocking=True)
        main_stream.wait_stream(self._copy_stream)
        copy.record_stream(main_stream)
        return copy

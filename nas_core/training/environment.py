"""The values that stay fixed while one rank runs a job."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nas_core.data.decoding import Size
from nas_core.data.packed import PackedDataset
from nas_core.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.inputs import to_network_input
from nas_core.planning.tasks import get_read_size
from nas_core.schema.plan import Plan, Stage
from nas_core.training.splits import RowSplits

MIN_BATCH_NORM_SIZE = 2
SAMPLE_PIXELS = 256 * 32 * 32
MIN_SAMPLE_IMAGES = 16


@dataclass(frozen=True)
class Environment:
    """A job's dataset and plan, and this rank's device and process group."""

    dataset: PackedDataset
    plan: Plan
    device: torch.device
    process_group: ProcessGroup = SINGLE_PROCESS
    oom_retry_count: int = 0
    on_heartbeat: Callable[[float], None] = lambda silence_seconds: None
    """Called after each batch, with the seconds that may pass before the next call, if unusual."""

    @cached_property
    def splits(self) -> RowSplits:
        """The dataset's rows, split as the plan requires."""
        return RowSplits(self.dataset, self.plan)

    def get_local_batch_size(self, stage: Stage, process_group: ProcessGroup) -> int:
        """Return the per-rank batch size, halved once per out-of-memory retry."""
        batch_size = math.ceil(stage.batch_size / process_group.world_size)
        return max(MIN_BATCH_NORM_SIZE, batch_size >> self.oom_retry_count)

    def get_read_size(self, blueprint: Blueprint) -> Size:
        """Return the size at which stored rows are read for `blueprint`."""
        return get_read_size(self.dataset.report, blueprint.image)

    def load_sample_inputs(self, blueprint: Blueprint) -> Tensor:
        """Return the first training images, unaugmented, as inputs for `blueprint`."""
        height, width = blueprint.size
        read_height, read_width = read_size = self.get_read_size(blueprint)
        image_count = max(MIN_SAMPLE_IMAGES, SAMPLE_PIXELS // (height * width))
        images = self.dataset.read(self.splits.train_rows[:image_count], read_size)
        # Tiles are cropped to the input size, or repeated if they are smaller.
        images = images[:, np.arange(height) % read_height][:, :, np.arange(width) % read_width]
        return to_network_input(torch.from_numpy(np.ascontiguousarray(images)).to(self.device))

    @contextmanager
    def use_fixed_seed(self) -> Iterator[None]:
        """Draw the same random numbers every time, and then restore the generators."""
        with fork_rng(self.device):
            torch.manual_seed(self.plan.seed)
            yield


def fork_rng(device: torch.device) -> AbstractContextManager[None]:
    """Return a context that restores the random generators of the CPU and of `device` on exit."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])

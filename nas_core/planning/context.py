"""The inputs of planning, and the amount of training that an interval of the budget allows."""

import math
from dataclasses import dataclass, replace

from nas_core.networks.operations import Image
from nas_core.planning.tasks import get_task_rules
from nas_core.planning.tasks.base import TaskRules
from nas_core.schema.constraints import Constraints
from nas_core.schema.options import JobOptions
from nas_core.schema.plan import DeviceProfile
from nas_core.schema.reports import DatasetReport

MIN_BATCHES_PER_EPOCH = 8
MIN_STEP_COUNT = 30
"""A network that is too large for its budget still needs steps short enough to stop on time."""
SATURATION_FACTOR = 4
"""A GPU's throughput increases up to this multiple of its minimum batch size."""


@dataclass(frozen=True)
class Workload:
    """An amount of training."""

    image_count: float
    """The images trained on, counting repeats."""
    batch_size: int
    epochs: float

    @property
    def step_count(self) -> float:
        """The number of optimizer steps."""
        return self.image_count / self.batch_size


@dataclass(frozen=True)
class PlanningContext:
    """A job's dataset, options and device, and the interval of its budget that is being planned."""

    data: DatasetReport
    options: JobOptions
    profile: DeviceProfile
    constraints: Constraints
    start: float
    """In steps if `is_measured_in_steps`, otherwise in seconds, like `length`."""
    length: float

    @property
    def is_measured_in_steps(self) -> bool:
        """Whether lengths are in steps, because the job has no time budget."""
        return self.options.seconds is None

    @property
    def task_rules(self) -> TaskRules:
        """The planning rules of the dataset's task."""
        return get_task_rules(self.data.task)

    @property
    def class_count(self) -> int:
        """The number of classes in the dataset."""
        return len(self.data.classes)

    @property
    def target_macs(self) -> float:
        """The multiply-adds of the compute-optimal network for this interval."""
        scaling = self.task_rules.scaling
        if self.is_measured_in_steps:
            image_count = self.length * scaling.step_budget_batch_size
            return scaling.macs_per_training_image * image_count
        macs_per_second = self.profile.macs_per_second
        return math.sqrt(scaling.macs_per_training_image * macs_per_second * self.length)

    def get_position(self, fraction: float) -> float:
        """Return the point of the job at `fraction` of this interval."""
        return self.start + fraction * self.length

    def get_duration(self, fraction: float) -> float:
        """Return `fraction` of the length. In steps, it is an integer of at least 1."""
        duration = fraction * self.length
        return max(1, int(duration)) if self.is_measured_in_steps else duration

    def take_fraction(self, fraction: float) -> "PlanningContext":
        """Return the context for the first `fraction` of this interval."""
        return replace(self, length=self.get_duration(fraction))

    def skip_fraction(self, fraction: float) -> "PlanningContext":
        """Return the context for what follows the first `fraction` of this interval."""
        return replace(self, start=self.get_position(fraction), length=(1 - fraction) * self.length)

    def without_constraints(self) -> "PlanningContext":
        """Return a copy without `max_params` and `max_latency_ms`."""
        return replace(self, constraints=Constraints())

    def estimate_workload(self, image: Image, multiply_adds: float) -> Workload:
        """Return the training that this interval allows for a network, and its batch size."""
        scaling = self.task_rules.scaling
        epoch_size = self._get_epoch_size(image)
        batch_size_limit = self.task_rules.get_batch_size_limit(epoch_size)
        if self.is_measured_in_steps:
            batch_size = min(scaling.step_budget_batch_size, batch_size_limit)
            batch_size = self.options.batch_size or batch_size
            image_count = self.length * batch_size
        else:
            image_count = max(1.0, self.profile.macs_per_second * self.length / multiply_adds)
            batch_size = min(self._choose_batch_size(image_count, epoch_size), batch_size_limit)
            batch_size = self.options.batch_size or batch_size
        return Workload(image_count, batch_size, image_count / epoch_size)

    def _choose_batch_size(self, image_count: float, epoch_size: float) -> int:
        scaling = self.task_rules.scaling
        ideal = min(image_count / scaling.target_step_count, epoch_size / MIN_BATCHES_PER_EPOCH)
        power_of_two: int = 2 ** round(math.log2(max(1, ideal)))
        saturating = SATURATION_FACTOR * self.profile.min_batch_size // scaling.relative_sample_cost
        upper_bound = max(scaling.max_batch_size, saturating)
        efficient = self.profile.min_batch_size // scaling.relative_sample_cost
        lower_bound = min(efficient, int(image_count / MIN_STEP_COUNT))
        return max(2, lower_bound, min(upper_bound, power_of_two))

    def _get_epoch_size(self, image: Image) -> float:
        """Return the number of training images, or of the crops that cover them."""
        read_size = self.task_rules.get_read_size(self.data, image)
        crops_per_row = math.prod(read_size) / (image.height * image.width)
        row_count = self.data.training_tiles or self.data.splits["train"]
        return row_count * max(1.0, crops_per_row)

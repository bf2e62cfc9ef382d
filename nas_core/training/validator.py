"""Scores networks on the validation split."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from nas_core.data.decoding import Size
from nas_core.data.splits import Indices
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.inputs import autocast, to_network_input
from nas_core.nn.network import Network
from nas_core.schema.reports import TaskScore
from nas_core.training.environment import Environment

EVALUATION_BATCH_PIXELS = {"cpu": 256 * 32 * 32, "cuda": 2048 * 32 * 32}


class Validator(ABC):
    """A task's metrics. All ranks call a method together on one network, and get one result.

    Fitness is the plan's metric on a subset of the validation split, which stays on the device.
    """

    calibrates: ClassVar[bool] = False
    """Whether `calibrate` makes a pass over the fitness images."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._classes = environment.dataset.report.classes
        self._metric = environment.plan.metric
        # Rows are in random order, so a prefix is an unbiased sample.
        sample_rows = environment.splits.validation_rows[: environment.plan.fitness_image_count]
        self._fitness_rows = np.union1d(sample_rows, self._find_rows_covering_classes())
        self.read_size: Size = (0, 0)
        self.set_input_size(environment.plan.initial_blueprint)

    def set_input_size(self, blueprint: Blueprint) -> None:
        """Read validation images at the size for `blueprint` from now on."""
        read_size = self._environment.get_read_size(blueprint)
        if read_size == self.read_size:
            return
        images, labels = self._environment.dataset.read_examples(self._fitness_rows, read_size)
        self.read_size = read_size
        self.fitness_images = torch.from_numpy(images).to(self._environment.device)
        self.fitness_labels: np.ndarray = labels

    @abstractmethod
    def compute_fitness(self, network: Network) -> float:
        """Return the plan's metric on the fitness images."""

    @abstractmethod
    def compute_score(self, network: Network) -> TaskScore:
        """Return all metrics on the whole validation split."""

    @abstractmethod
    def is_flip_safe(self, network: Network) -> bool:
        """Return whether horizontal flips preserve labels. `network` trained without flips."""

    def calibrate(self, network: Network) -> None:  # noqa: B027
        """Calibrate a trained network's probabilities in place, without changing predictions."""

    @abstractmethod
    def _find_rows_covering_classes(self) -> Indices:
        """Return validation rows that fitness must include so as not to miss a rare class."""

    def _iterate_shards(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Yield the images and labels of the whole validation split."""
        dataset = self._environment.dataset
        for rows in dataset.split_by_shard(self._environment.splits.validation_rows):
            images, labels = dataset.read_examples(rows, self.read_size)
            yield torch.from_numpy(images).to(self._environment.device), labels

    def _predict(
        self, network: Network, images: Tensor, postprocess: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Return `postprocess` of the eval-mode logits, on the CPU. Ranks split the images."""
        environment = self._environment
        process_group = environment.process_group
        local_images = images.tensor_split(process_group.world_size)[process_group.rank]
        batch_size = get_evaluation_batch_size(self.read_size, environment.device)
        batch_size = max(1, batch_size >> environment.oom_retry_count)
        was_training = network.training
        network.eval()
        local_outputs = []
        for start in range(0, len(local_images), batch_size):
            with torch.no_grad(), autocast(environment.device, environment.plan.precision):
                inputs = to_network_input(local_images[start : start + batch_size])
                local_outputs.append(postprocess(network.predict_logits(inputs)).cpu())
            environment.on_heartbeat(0)
        network.train(was_training)
        outputs_by_rank = process_group.all_gather_object(local_outputs)
        return torch.cat([output for outputs in outputs_by_rank for output in outputs])


def get_evaluation_batch_size(image_size: Size, device: torch.device) -> int:
    """Return how many images of `image_size` are evaluated at once on `device`."""
    return max(1, EVALUATION_BATCH_PIXELS[device.type] // (image_size[0] * image_size[1]))

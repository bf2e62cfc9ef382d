"""The plan: every decision that is made before training starts. Strategies only read it.

Plans are stored in checkpoints, events and `report.json`, and some keys differ from their fields'
names. Serialize a plan with `to_json`, never with `dataclasses.asdict`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from nas_core.core.serialization import stored_as
from nas_core.networks.blueprint import Blueprint
from nas_core.networks.cells import Layout, Space
from nas_core.schema.constraints import Constraints, LatencyFunction
from nas_core.schema.options import Metric

Precision = Literal["float32", "bfloat16"]

MAX_INPUT_SIDE = 4096
"""The longest input side, in pixels, that a classifier is planned with."""
COMPARISON_RUN_COUNT = 3
"""A comparison trains the search's network, the baseline and a random network."""
SCALING_EFFICIENCY = 0.8
"""The fraction of a device's throughput that each additional device adds, after the allreduce."""


@stored_as(
    optimizer="optimiser",
    min_rate_fraction="floor",
    schedule_interval="window",
    max_gradient_norm="clip",
    auxiliary_weight="auxiliary",
)
@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The hyperparameters of one training run, independent of its length."""

    optimizer: Literal["muon", "sgd", "adamw"]
    learning_rate: float
    weight_decay: float
    head_rate_factor: float = 1.0
    """With AdamW, the last layer's learning rate relative to the other layers."""
    cycles: tuple[int, ...] = ()
    """Relative lengths of cosine cycles. If empty, the learning rate decays linearly."""
    min_rate_fraction: float = 0.0
    """The fraction of the peak learning rate at which a cosine cycle ends."""
    schedule_interval: tuple[float, float] = (0.0, 1.0)
    """The interval of the schedule that this run covers."""
    momentum: float = 0.9
    max_gradient_norm: float | None = None
    warmup: float = 0.0
    label_smoothing: float = 0.0
    shift: int = 0
    padding: Literal["reflect", "mean"] = "reflect"
    cutout: int = 0
    mixup: float = 0.0
    zoom: float = 0.0
    lighting: float = 0.0
    drop_path: float = 0.0
    """The final drop-path probability. It increases linearly from zero."""
    auxiliary_weight: float = 0.0
    """The weight of an auxiliary head's loss."""


@stored_as(is_per_rank="alone", resolution_scale="shrink")
@dataclass(frozen=True)
class Stage:
    """A recipe with a length and a batch size."""

    recipe: Recipe
    length: float | None
    """In the plan's unit. None means the rest of the budget."""
    batch_size: int
    """Over all the ranks that train the network."""
    is_per_rank: bool = False
    """Whether each rank trains a separate network."""
    resolution_scale: float = 1.0
    """The training resolution, as a fraction of the network's input height and width."""


@stored_as(max_multiply_adds="grow_to")
@dataclass(frozen=True)
class GrowthStage:
    """A segment of `auto`'s single learning-rate schedule."""

    stage: Stage
    max_multiply_adds: int | None
    """If set, candidate layers are trained, and kept up to this many multiply-adds."""


@dataclass(frozen=True)
class Baseline:
    """The reference model that the search is compared with."""

    network: Blueprint
    stage: Stage


@stored_as(
    end_position="ends_at",
    initial_mutant_count="first_mutants",
    population_size="population",
    tournament_size="tournament",
    crossover_interval="crossover_every",
    crossover_pool_size="crossover_among",
    max_rounds_without_improvement="patience",
    early_stopping_fraction="judged_at",
)
@dataclass(frozen=True, kw_only=True)
class EvolutionPlan:
    """The settings of the `evolution` strategy."""

    root: Stage
    mutant: Stage
    offspring: Stage
    end_position: float | None
    """No candidate is started that would still be training at this point of the job."""
    initial_mutant_count: int
    population_size: int
    tournament_size: int
    crossover_interval: int
    crossover_pool_size: int
    """Pairs from this many of the fittest are tried, best first, until one has a new offspring."""
    max_rounds_without_improvement: int
    max_multiply_adds: int | None
    early_stopping_fraction: float | None = None
    """The fraction of a candidate's training at which early stopping is decided."""


@stored_as(frozen_fraction="frozen")
@dataclass(frozen=True, kw_only=True)
class AlphaRecipe:
    """How the architecture parameters are trained."""

    learning_rate: float
    betas: tuple[float, float] = (0.5, 0.999)
    weight_decay: float = 0.0
    frozen_fraction: float = 0.0
    """The initial fraction of the search during which α is not updated."""
    beta_decay: float = 0.0
    """The final weight of the beta-decay regularizer."""
    second_order: bool = False


@stored_as(
    alpha_data_fraction="alpha_share",
    max_skip_connections="most_skips",
    max_training_cost="most_effort",
)
@dataclass(frozen=True, kw_only=True)
class CellPlan:
    """The settings of a cell search."""

    space: Space
    supernet: Layout
    search: Stage
    alpha: AlphaRecipe
    alpha_data_fraction: float
    """The fraction of the training images that is held out to evaluate architectures."""
    max_skip_connections: int | None
    final_layouts: tuple[Layout, ...]
    """The first that fits the limits with the found cells is trained. The last always fits."""
    max_training_cost: float | None
    """The limit on the final network's `estimate_training_cost`."""


@dataclass(frozen=True)
class LatencyReference:
    """The reference network's latency, which fixes the machine speed that a limit holds at."""

    milliseconds: float
    processor: str


@stored_as(
    total_length="total",
    reserve_seconds="reserve",
    initial_blueprint="start",
    flip_test_positions="flip_tests_at",
    flip_tta="both_ways",
    fitness_image_count="fitness_images",
    growth_stages="legs",
)
@dataclass(frozen=True, kw_only=True)
class Plan:
    """The network, the recipes and the schedule of a job."""

    strategy: str
    metric: Metric
    seed: int
    unit: Literal["seconds", "steps"]
    total_length: float
    """The job's length in `unit`; an estimate if the final stage has a length of its own."""
    estimated_seconds: float | None
    reserve_seconds: float = 0.0
    """The seconds reserved for evaluation and export, estimated from `initial_blueprint`."""
    initial_blueprint: Blueprint
    """The network to train, the root to evolve, or a typical result of a cell search."""
    max_params: int | None
    max_latency_ms: float | None = None
    latency_scale: float = 1.0
    latency_reference: LatencyReference | None = None
    pretrained: str | None = None
    precision: Precision
    flip: bool = False
    flip_test_positions: tuple[float, ...] = ()
    """When to test whether horizontal flips preserve labels. The first success enables them."""
    flip_tta: bool = False
    """Whether to use horizontal-flip TTA, if the network trained with flips and limits allow."""
    holdout: float | None = None
    """If set, the fraction of non-test images to validate on. Final training uses them too."""
    fitness_image_count: int
    """The size of the validation subset that scores networks during the job."""
    evolution: EvolutionPlan | None = None
    cells: CellPlan | None = None
    growth_stages: tuple[GrowthStage, ...] = ()
    final: Stage
    baseline: Baseline | None = None
    """If set, it and a random network are trained last, each for as long as the job's own."""
    reasons: tuple[str, ...]

    def get_remaining_length(self, spent: float) -> float:
        """Return the training length that remains after `spent`, both in `unit`."""
        return max(0.0, self.total_length - self.reserve_seconds - spent)

    def get_constraints(self, measure_latency_ms: LatencyFunction | None = None) -> Constraints:
        """Return the limits that a network must meet to be selected."""
        return Constraints(
            self.max_params, self.max_latency_ms, self.latency_scale, measure_latency_ms
        )

    def allows_latency(self, milliseconds: float) -> bool:
        """Return whether a trained model's latency on this machine is within the limit."""
        return self.get_constraints().without_margin().allows_latency(milliseconds)


@dataclass(frozen=True)
class DeviceProfile:
    """The planner's measurements of the device, and the functions that take further ones."""

    precision: Precision
    macs_per_second: float
    """Forward multiply-adds per image times training images per second; 0 if not measured."""
    min_batch_size: int
    """Below this the device is mostly idle."""
    measure_step_seconds: Callable[[Blueprint, int, bool], float] | None = None
    """Times a training step, given the batch size and whether a supernet runs a single path."""
    device_count: int = 1
    measure_latency_ms: LatencyFunction | None = None
    estimate_export_seconds: Callable[[Plan], float] | None = None
    """Estimates how long the evaluation and export of a plan's initial network take."""

    def scale_to_devices(self, device_count: int) -> "DeviceProfile":
        """Return the profile of `device_count` such devices that train together.

        `measure_step_seconds` still times one device on its local batch.
        """
        speedup = 1 + SCALING_EFFICIENCY * (device_count - 1)
        return replace(
            self,
            macs_per_second=self.macs_per_second * speedup,
            min_batch_size=self.min_batch_size * device_count,
            device_count=device_count,
        )

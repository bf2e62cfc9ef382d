"""The reports of a dataset import and of a job."""

from dataclasses import dataclass, field
from typing import Literal

from nas_core.core.serialization import Format
from nas_core.networks.cells import Genotype
from nas_core.networks.tasks import TaskName
from nas_core.schema.plan import Plan

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
SplitOrigin = Literal["given", "made", "topped up"]
Collectives = Literal["horovod", "torch"]
MutationType = Literal["widen", "branch", "insert", "shortcut", "dense", "excite"]

ComparedModelName = Literal["search", "baseline", "random"]

BUNDLE_FORMAT = Format("bundle")
"""Its upgrade functions receive both `report.json` and the ONNX model's metadata."""


@dataclass(frozen=True)
class SkippedFile:
    """A file that was not imported or predicted."""

    file: str
    reason: str


@dataclass(frozen=True)
class SampleImage:
    """An example image that the dataset's report shows."""

    file: str
    label: str | None
    """None for segmentation, where the thumbnail shows the mask."""
    thumbnail: str
    """The name of a small JPEG in the packed dataset's directory."""


@dataclass(frozen=True, kw_only=True)
class DatasetReport:
    """The result of an import. The planner reads its statistics."""

    task: TaskName
    layout: str = ""
    """A sentence that describes the detected layout of the files."""
    mask_reading: str | None = None
    """For segmentation, a sentence that describes how mask pixels are mapped to classes."""
    classes: list[str]
    splits: dict[str, int]
    unlabelled: int = 0
    """The number of images without a label. The bundle has their predictions, but no score."""
    split_origins: dict[str, SplitOrigin]
    class_counts: dict[str, list[int]]
    """For each split, each class's image count, or for segmentation its pixel count."""
    usual_size: tuple[int, int]
    """The median height and width of the images."""
    size_range: tuple[tuple[int, int], tuple[int, int]] | None = None
    """The height and width of the smallest image, and of the largest."""
    stored_size: tuple[int, int]
    """The height and width of a stored image, or for segmentation of a stored tile."""
    stored_scale: float | None = None
    """For segmentation, the factor that images were resized by before tiling."""
    training_tiles: int | None = None
    skipped: list[SkippedFile]
    warnings: list[str]
    samples: list[SampleImage] = field(default_factory=list)


@dataclass(frozen=True)
class ClassificationClassScore:
    """A classifier's metrics for one class."""

    name: str
    images: int
    precision: float | None
    recall: float | None
    dice: float | None
    """The harmonic mean of precision and recall, also called F1."""


@dataclass(frozen=True, kw_only=True)
class ClassificationScore:
    """A classifier's metrics on one split."""

    accuracy: float
    balanced_accuracy: float
    interval: tuple[float, float]
    """The 95% Wilson confidence interval of `accuracy`."""
    constant_accuracy: float
    """The accuracy of the majority-class baseline on this split."""
    images: int
    origin: SplitOrigin
    per_class: list[ClassificationClassScore]
    confusion: list[tuple[int, int, int]]
    """The true class, the predicted class and the count, for each pair that occurs."""


@dataclass(frozen=True)
class SegmentationClassScore:
    """A segmentation model's metrics for one class."""

    name: str
    pixels: int
    iou: float | None
    """None for a class that is in neither the masks nor the predictions."""
    precision: float | None
    recall: float | None
    dice: float | None


@dataclass(frozen=True, kw_only=True)
class SegmentationScore:
    """A segmentation model's metrics, from one confusion matrix of a split's non-void pixels."""

    miou: float
    foreground_iou: float
    """The mean IoU without the majority class."""
    pixel_accuracy: float
    interval: tuple[float, float]
    """The 95% confidence interval of `miou`, from a bootstrap over images."""
    constant_miou: float
    """The mean IoU of the majority-class baseline on this split."""
    images: int
    origin: SplitOrigin
    per_class: list[SegmentationClassScore]
    confusion: list[tuple[int, int, int]]
    """The true class, the predicted class and the pixel count, for each pair that occurs."""


TaskScore = ClassificationScore | SegmentationScore
"""The metrics of a model of any task on one split."""


@dataclass(frozen=True, kw_only=True)
class CellSearchReport:
    """The result of a cell search."""

    genotype: Genotype
    skips: dict[str, int]
    """The skip connection count of each kind of cell. A high count indicates search collapse."""
    preferences: dict[str, dict[str, float]]
    """For each edge, such as 'down 0>2', each candidate operation's weight: the softmax of α."""
    architecture_steps: int


@dataclass(frozen=True)
class Mutation:
    """A seeded change to a network. It can be replayed on any network that has its target."""

    serial: int
    type: MutationType
    target: str
    seed: int


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A network that the search trained and scored: one node of the lineage graph."""

    id: int
    origin: Literal["root", "mutation", "crossover"]
    parents: tuple[int, ...]
    ancestor: int | None
    """The candidate whose weights it inherited: its parent, or its parents' common ancestor."""
    mutations: tuple[Mutation, ...]
    """The mutations since `ancestor`."""
    parameters: int
    multiply_adds: int
    fitness: float
    diverged: bool = False
    """Whether its weights became NaN or infinite, which excludes it from the population."""
    stopped: bool = False
    """Whether early stopping ended its training, which leaves it without a fitness."""

    @property
    def is_scored(self) -> bool:
        """Whether `fitness` is valid."""
        return not (self.diverged or self.stopped)


@dataclass(frozen=True, kw_only=True)
class ParetoPoint:
    """A point on the Pareto front of validation score, parameter count and latency."""

    name: str
    score: float
    """The validation score. For a candidate, it is the fitness measured during the search."""
    parameters: int
    latency_ms: float


@dataclass(frozen=True, kw_only=True)
class ComparedModel:
    """The searched network, or a reference network that it is compared with."""

    name: ComparedModelName
    parameters: int
    latency_ms: float
    validation: float
    test: float
    behind: float
    """The searched network's test score minus this one's."""
    interval: tuple[float, float]
    """The 95% confidence interval of `behind`, from a paired bootstrap over the test images."""
    same_network: bool = False
    """Whether it has the searched architecture, so that any difference is due to the seed."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The comparison of the searched network with the reference networks."""

    verdict: str
    """The result of the comparison, in words."""
    delivered: ComparedModelName = "search"
    entrants: list[ComparedModel] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class _BundleReport:
    """The fields of every `report.json`."""

    version: int = BUNDLE_FORMAT.version
    task: TaskName
    classes: list[str]
    strategy: str
    seed: int
    seconds: float
    steps: int
    parameters: int
    latency_ms: float
    latency_processor: str
    latency_image_size: tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class JobReport(_BundleReport):
    """The `report.json` of a finished job."""

    device: str
    images_per_second: float
    """The throughput of the final training, including its validation and checkpointing time."""
    peak_memory_mb: float
    """The peak memory of the GPU, or without a GPU that of the process."""
    flipped: bool
    """Whether training used horizontal flips as augmentation."""
    multiply_adds: int
    validation: TaskScore
    validated: Literal["delivered model", "before final training"]
    """The weights that `validation` scores. They were never trained on the validation images."""
    snapshot_step: int | None
    """The step of the delivered weights, if they scored higher in validation than the last."""
    test: TaskScore
    candidates: list[Candidate]
    winner: int | None
    cells: CellSearchReport | None
    devices: int
    collectives: Collectives | None
    batch_halvings: int
    """How many times the job ran out of memory and halved the plan's batch sizes."""
    finished_early: bool
    front: list[ParetoPoint]
    """The Pareto front, by increasing parameter count."""
    comparison: Comparison
    plan: Plan


@dataclass(frozen=True, kw_only=True)
class PreviewReport(_BundleReport):
    """The `report.json` of a job that is still running. It has no test scores."""

    preview: Literal[True] = True
    validation: dict[str, float]
    """The plan's metric, on a sample of the validation images."""
    plan: Plan

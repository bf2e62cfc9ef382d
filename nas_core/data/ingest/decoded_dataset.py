"""The result of decoding a dataset, and the interface through which later stages see its task."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nas_core.data.decoding import Size
from nas_core.data.ingest.description import Example
from nas_core.data.ingest.messages import format_names
from nas_core.data.ingest.near_duplicates import DESCRIPTOR_SIDE, compute_descriptor
from nas_core.data.ingest.stable_splits import ClassMembership
from nas_core.data.shards import ShardWriter
from nas_core.data.splits import Indices
from nas_core.data.strips import iterate_strips
from nas_core.schema.reports import Split

IMAGE_RECORD_DTYPE = np.dtype(
    [
        ("image_id", np.int64),  # As passed to the `ShardWriter`.
        ("pixel_hash", np.int64),
        ("content_hash", np.int64),  # Unlike `pixel_hash`, independent of the other images.
        ("target_key", np.int64),  # Equal for equal targets: a class index, or a mask's hash.
        ("size", np.int32, 2),
        ("descriptor", np.uint8, DESCRIPTOR_SIDE**2),
    ]
)
"""One record per image. Python objects would take gigabytes for millions of images."""


@dataclass(frozen=True, kw_only=True)
class DecodedDataset(ABC):
    """The readable examples of a dataset. Each task subclasses this in `tasks`.

    An `index` or `indices` parameter refers to `examples`.
    """

    target_noun: ClassVar[str]
    """What messages call the targets, in the plural."""
    near_duplicates_share_target: ClassVar[bool]
    """Whether near-duplicates with different targets indicate a labelling error."""

    examples: list[Example]
    records: np.ndarray
    """One `IMAGE_RECORD_DTYPE` record per example."""
    labels: Indices
    """Each example's image-level class, or 0 if the task has none."""
    strata: Indices
    """Each example's stratum for sampling thumbnails."""
    classes: list[str]
    shards: ShardWriter

    @abstractmethod
    def count_classes(self, indices: Indices) -> Indices:
        """Return the count of each class in the examples, in the unit that the report uses."""

    @abstractmethod
    def get_class_membership(self) -> ClassMembership:
        """Return the classes that every split should contain, with the images that show them."""

    @abstractmethod
    def list_class_warnings(self, class_counts: dict[Split, Indices]) -> list[str]:
        """Return warnings about classes that are rare in a split, or missing from it."""

    @abstractmethod
    def write_test_targets(self, archive: ZipFile, indices: Indices) -> dict[str, Any]:
        """Write the test targets that need files, and return the task's `Manifest` fields."""

    def find_class_error(self, dataset_name: str, train: Indices, test: Indices) -> str | None:
        """Return why the classes of the `train` and `test` indices prevent training, or None."""
        return None

    def get_report_fields(self, train: Indices) -> dict[str, Any]:
        """Return the task's optional `DatasetReport` fields, given the training indices."""
        return {}

    def get_target_encoding(self) -> object:
        """Return how the user's files encode the classes. Its `repr` enters the digest."""
        return None

    def get_caption(self, index: int) -> str | None:
        """Return the text that accompanies an example's thumbnail."""
        return None

    def draw_target(self, index: int, thumbnail: Image.Image) -> Image.Image:
        """Return an example's thumbnail with its target drawn on it."""
        return thumbnail

    def format_classes(self, is_selected: NDArray[np.bool_]) -> str:
        """Format the names of the selected classes for a message."""
        return format_names(self.classes[index] for index in np.flatnonzero(is_selected))


def make_image_record(
    image_id: int, image: Image.Image, original_size: Size, content_hash: int, target_key: int
) -> object:
    """Return an element for an array of `IMAGE_RECORD_DTYPE`."""
    height, width = original_size
    pixel_hash = compute_hash(strip.tobytes() for _, strip in iterate_strips(image))
    pixel_hash ^= (height << 24) ^ width
    return image_id, pixel_hash, content_hash, target_key, original_size, compute_descriptor(image)


def compute_hash(chunks: Iterable[bytes | memoryview]) -> int:
    """Return the first 64 bits of the SHA-256 of the concatenated `chunks`."""
    sha256 = hashlib.sha256()
    for chunk in chunks:
        sha256.update(chunk)
    return int.from_bytes(sha256.digest()[:8], signed=True)

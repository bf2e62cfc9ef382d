"""Reads CIFAR-10 and CIFAR-100 as they are distributed, pickled or binary."""

import math
import re

import numpy as np

from nas_core.core.errors import InputError
from nas_core.data.ingest.description import DatasetDescription, LabelMap
from nas_core.data.ingest.layouts.arrays import Array, ArrayPart, describe_arrays, make_label_map
from nas_core.data.ingest.layouts.listing import ROOT_DIRECTORY, DatasetListing
from nas_core.data.ingest.layouts.restricted_pickle import load_restricted_pickle
from nas_core.data.ingest.messages import make_ambiguity_error
from nas_core.data.ingest.paths import get_base_name, get_natural_sort_key, get_parent

_BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_IMAGE_SHAPE = (3, 32, 32)
_IMAGE_BYTES = math.prod(_IMAGE_SHAPE)


def read_cifar(listing: DatasetListing) -> DatasetDescription | None:
    """Describe the dataset's CIFAR batches, or return None if it has none."""
    batches = [name for name in listing.source.files if _BATCH_NAME.fullmatch(get_base_name(name))]
    if not batches:
        return None
    batches = listing.select_file_set(sorted(batches, key=get_natural_sort_key))
    directories = sorted(set(map(get_parent, batches)))
    if len(directories) > 1:
        problem = f"{listing.source.name} contains several sets of CIFAR batches."
        candidates = (directory or ROOT_DIRECTORY for directory in directories)
        raise make_ambiguity_error(problem, "image_folder", candidates)
    granularity = (listing.options.label_column or "fine").removesuffix("_labels")
    if granularity not in ("fine", "coarse"):
        problem = f"CIFAR has no labels called {granularity!r}."
        raise make_ambiguity_error(problem, "label_column", ["fine", "coarse"])
    if "batch" in get_base_name(batches[0]):
        label_key = "label"
        layout = "CIFAR-10 batches."
    else:
        label_key = f"{granularity}_label"
        layout = f"CIFAR-100 batches, with the {granularity} labels."

    parts = []
    for name in batches:
        read_batch = _read_binary_batch if name.endswith(".bin") else _read_pickled_batch
        pixels, labels = read_batch(name, listing.source.read_bytes(name), label_key)
        is_test = get_base_name(name).startswith("test")
        images = pixels.reshape(-1, *_IMAGE_SHAPE)
        parts.append(ArrayPart(name, "test" if is_test else "train", images, labels))
    label_map = _read_label_map(listing, directories[0], label_key)
    return describe_arrays(listing, layout, parts, batches, label_map)


def _read_binary_batch(name: str, content: bytes, label_key: str) -> tuple[Array, Array]:
    """A record is one label, or the coarse and the fine label, followed by the pixels."""
    label_bytes = 1 if label_key == "label" else 2
    record_bytes = label_bytes + _IMAGE_BYTES
    if len(content) % record_bytes:
        raise InputError(f"{name} is damaged: it does not end with a whole image.")
    records = np.frombuffer(content, np.uint8).reshape(-1, record_bytes)
    label_offset = 1 if label_key == "fine_label" else 0
    return records[:, label_bytes:], records[:, label_offset]


def _read_pickled_batch(name: str, content: bytes, label_key: str) -> tuple[Array, Array]:
    batch = load_restricted_pickle(name, content)
    pixels = batch.get("data")
    labels = batch.get(f"{label_key}s")
    has_labels = isinstance(labels, np.ndarray) or (
        isinstance(labels, list) and all(type(label) is int for label in labels)
    )
    if not isinstance(pixels, np.ndarray) or pixels.shape[1:] != (_IMAGE_BYTES,) or not has_labels:
        raise InputError(
            f"{name} is not a CIFAR batch, which has 'data' of 32×32 images and '{label_key}s'."
        )
    return pixels, np.array(labels)


def _read_label_map(listing: DatasetListing, directory: str, label_key: str) -> LabelMap | None:
    paths = {
        get_base_name(path): path for path in listing.source.files if get_parent(path) == directory
    }
    if path := paths.get("batches.meta") or paths.get("meta"):
        names = load_restricted_pickle(path, listing.source.read_bytes(path)).get(
            f"{label_key}_names"
        )
        if isinstance(names, list) and all(isinstance(name, str | bytes) for name in names):
            return make_label_map(path, names)
        return None
    path = paths.get("batches.meta.txt") or paths.get(f"{label_key}_names.txt")
    return make_label_map(path, listing.read_text(path).split()) if path else None

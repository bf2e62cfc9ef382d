"""Reads NumPy arrays, as .npy files or in an .npz, under the names that Keras and MedMNIST use."""

import math
import os

import numpy as np

from nas_core.core.errors import InputError
from nas_core.data.ingest.description import DatasetDescription
from nas_core.data.ingest.layouts.arrays import (
    Array,
    ArrayPart,
    describe_arrays,
    make_label_map,
    memory_map_array,
)
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.ingest.layouts.name_heuristics import parse_role, parse_split, tokenize_name
from nas_core.data.ingest.messages import format_names, make_ambiguity_error
from nas_core.data.ingest.paths import get_base_name, get_parent, get_stem
from nas_core.schema.reports import Split


def read_npy(listing: DatasetListing) -> DatasetDescription | None:
    """Describe the dataset's NumPy arrays, or return None if its data is not in any."""
    files = sorted(name for name in listing.source.files if name.lower().endswith(".npy"))
    if not files:
        return None
    files = listing.filter_by_image_folder(files)
    arrays = _index_arrays(listing.source.name, files)
    parts = []
    for (kind, split), name in arrays.items():
        if kind == "images":
            images = _load_array(listing, name)
            label_file = arrays.get(("labels", split))
            labels = _load_array(listing, label_file) if label_file else None
            parts.append(ArrayPart(name, split, images, labels))
    if not parts:
        if listing.images:
            return None
        raise InputError(
            f"The arrays of {listing.source.name} are called {format_names(map(get_stem, files))}. "
            "Name them x_train, y_train, x_test and y_test, or train_images and train_labels."
        )
    label_map = None
    if names_file := arrays.get(("names", None)):
        label_map = make_label_map(names_file, _load_array(listing, names_file).ravel().tolist())
    layout = f"NumPy arrays: {format_names(map(get_stem, arrays.values()), 7)}."
    return describe_arrays(listing, layout, parts, arrays.values(), label_map)


def _index_arrays(dataset_name: str, files: list[str]) -> dict[tuple[str, Split | None], str]:
    """Return the recognized `files` by their kind and split."""
    arrays: dict[tuple[str, Split | None], str] = {}
    for name in files:
        stem = get_stem(name)
        archive = get_base_name(get_parent(name))
        # arr_0 in train-images.npz is identified by its archive's name.
        kind = _parse_array_kind(archive if stem == "arr_0" else stem)
        if not kind:
            continue
        first_name = arrays.setdefault((kind, parse_split(stem) or parse_split(archive)), name)
        if first_name != name:
            problem = f"{dataset_name} has both {first_name} and {name}."
            if get_parent(first_name) == get_parent(name):
                raise InputError(f"{problem} Keep one array of {kind} for each split.")
            raise make_ambiguity_error(problem, "image_folder", map(get_parent, files))
    return arrays


def _parse_array_kind(name: str) -> str | None:
    words = set(tokenize_name(name))
    if words & {"names", "classes"}:
        return "names"
    if parse_role(name) == "mask" or words & {"y", "target", "targets"}:
        return "labels"
    return "images" if parse_role(name) or words & {"x", "data"} else None


def _load_array(listing: DatasetListing, name: str) -> Array:
    stream = listing.source.open_mappable(name)
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(stream)
        if dtype.hasobject:
            raise InputError(
                f"{name} contains Python objects, which could run code when read. Save plain "
                "arrays."
            )
        if math.prod(shape) * dtype.itemsize > os.fstat(stream.fileno()).st_size - stream.tell():
            raise ValueError("it is truncated")
        return memory_map_array(stream, dtype, shape, fortran_order)
    except InputError:
        raise
    except (ValueError, TypeError, SyntaxError) as error:
        raise InputError(f"{name} cannot be read as a NumPy array: {error}.") from None

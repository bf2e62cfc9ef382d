"""Reads MNIST's IDX files, compressed or not."""

import math
import os
import re

import numpy as np

from nas_core.core.errors import InputError
from nas_core.data.ingest.description import DatasetDescription
from nas_core.data.ingest.layouts.arrays import Array, ArrayPart, describe_arrays, memory_map_array
from nas_core.data.ingest.layouts.listing import ROOT_DIRECTORY, DatasetListing
from nas_core.data.ingest.layouts.name_heuristics import parse_split
from nas_core.data.ingest.messages import format_names, make_ambiguity_error
from nas_core.data.ingest.paths import get_base_name, get_parent
from nas_core.schema.reports import Split

_FILE_NAME = re.compile(r"(.*)(images|labels)[.-]idx\d-ubyte(\.gz)?", re.IGNORECASE)
_UINT8_MAGIC = b"\0\0\x08"


def read_idx(listing: DatasetListing) -> DatasetDescription | None:
    """Describe the dataset's IDX files, or return None if it has none."""
    matches = {
        name: match
        for name in listing.source.files
        if (match := _FILE_NAME.fullmatch(get_base_name(name)))
    }
    if not matches:
        return None
    several_sets = f"{listing.source.name} contains several sets of IDX files."
    names = listing.select_file_set(sorted(matches))
    files: dict[tuple[str, str], str] = {}  # By prefix, and 'images' or 'labels'.
    for name in names:  # Downloads often contain each file twice, compressed and uncompressed.
        prefix, kind, _ = matches[name].groups()
        first_name = files.setdefault((prefix, kind.lower()), name)
        if _get_set_directory(first_name) != _get_set_directory(name):
            raise make_ambiguity_error(several_sets, "image_folder", map(_get_set_directory, names))

    parts: dict[Split | None, ArrayPart] = {}
    for (prefix, kind), name in files.items():
        if kind == "labels":
            continue
        label_file = files.get((prefix, "labels"))
        if listing.options.label_file and not listing.matches_label_file(label_file or name):
            continue
        split = "test" if "t10k" in prefix else parse_split(prefix)
        if split in parts:
            raise make_ambiguity_error(several_sets, "label_file", _list_training_labels(files))
        labels = _load_array(listing, label_file) if label_file else None
        images = _load_array(listing, name, None if labels is None else len(labels))
        parts[split] = ArrayPart(name, split, images, labels)
    if not parts:
        raise InputError(f"{listing.source.name} has IDX files of labels, but none of images.")
    layout = f"IDX files: {format_names(part.origin for part in parts.values())}."
    return describe_arrays(listing, layout, list(parts.values()), names)


def _list_training_labels(files: dict[tuple[str, str], str]) -> list[str]:
    return [
        name
        for (prefix, kind), name in files.items()
        if kind == "labels" and parse_split(prefix) == "train"
    ]


def _get_set_directory(name: str) -> str:
    """Some tools extract a file into a directory of the same name, which does not count."""
    directory = get_parent(name)
    if _FILE_NAME.fullmatch(get_base_name(directory)):
        directory = get_parent(directory)
    return directory or ROOT_DIRECTORY


def _load_array(listing: DatasetListing, name: str, label_count: int | None = None) -> Array:
    """A wrong row count in the header is tolerated if the file has `label_count` rows."""
    stream = listing.source.open_mappable(name)
    magic = stream.read(4)  # Its last byte is the number of dimensions.
    dimensions = stream.read(4 * magic[3]) if len(magic) == 4 else b""
    if not magic.startswith(_UINT8_MAGIC) or not 0 < len(dimensions) == 4 * magic[3] <= 16:
        raise InputError(f"{name} is not an IDX file of bytes.")
    declared_count, *row_shape = np.frombuffer(dimensions, ">u4").tolist()
    data_bytes = os.fstat(stream.fileno()).st_size - stream.tell()
    row_count, trailing_bytes = divmod(data_bytes, max(1, math.prod(row_shape)))
    if trailing_bytes or row_count not in (declared_count, label_count):
        raise InputError(
            f"{name} is damaged: its header declares {declared_count:,} entries, and it contains "
            f"{row_count:,}."
        )
    return memory_map_array(stream, np.uint8, (row_count, *row_shape))

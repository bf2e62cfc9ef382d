"""The view of a source's files that every layout reader uses, with the user's options applied."""

import os
import re
from collections import Counter
from functools import cached_property

from nas_core.core.errors import InputError
from nas_core.data.decoding import get_skip_reason
from nas_core.data.ingest.layouts.name_heuristics import (
    is_generic_name,
    is_prediction_directory,
    parse_split,
    strip_split_words,
)
from nas_core.data.ingest.messages import make_ambiguity_error
from nas_core.data.ingest.paths import get_base_name, get_parent, get_stem
from nas_core.data.options import NONE, ImportOptions
from nas_core.data.sources import Source
from nas_core.schema.bundle import BUNDLE_FILES, ONNX_FILE, REPORT_FILE
from nas_core.schema.reports import Split

ROOT_DIRECTORY = "."
"""As an option's value, the root of the dataset."""
_MAX_METADATA_FILES_PER_TYPE = 50
_METADATA_NAME = re.compile(
    r"train|val|test|label|class|annot|list|meta|instances|coco", re.IGNORECASE
)

Directories = tuple[str, ...]
"""The components of a directory's path."""


class DatasetListing:
    """A source's image files, with cached information about their directories."""

    def __init__(self, source: Source, options: ImportOptions) -> None:
        self.source = source
        self.options = options
        self.images = sorted(
            name for name, file in source.files.items() if not get_skip_reason(name, file.size)
        )
        parents = set(map(get_parent, self.images))
        self.common_root = os.path.commonpath(parents) if parents else ""
        self._directories_by_parent: dict[str, Directories] = {}
        self._split_by_parent: dict[str, Split | None] = {}

    def get_directories(self, file: str) -> Directories:
        """Return the directories that contain `file`, without those that contain every image."""
        parent = get_parent(file)
        if parent not in self._directories_by_parent:
            relative = parent.removeprefix(os.path.commonpath([parent, self.common_root]))
            self._directories_by_parent[parent] = tuple(filter(None, relative.split("/")))
        return self._directories_by_parent[parent]

    def get_split(self, file: str) -> Split | None:
        """Return the split that the directories of `file` declare.

        A name such as 'test_tubes' is a split only if another directory is for training.
        """
        parent = get_parent(file)
        if parent not in self._split_by_parent:
            splits = (
                parse_split(name)
                for name in self.get_directories(file)
                if self._has_training_directory or is_generic_name(name)
            )
            self._split_by_parent[parent] = next(filter(None, splits), None)
        return self._split_by_parent[parent]

    def is_prediction_input(self, file: str) -> bool:
        """Return whether `file` should be predicted if it has no label."""
        if self.get_split(file) == "test":
            return True
        return any(map(is_prediction_directory, self.get_directories(file)))

    @cached_property
    def _has_training_directory(self) -> bool:
        paths = set(map(self.get_directories, self.images))
        return "train" in map(parse_split, {name for path in paths for name in path})

    def filter_by_image_folder(self, files: list[str]) -> list[str]:
        """Return those of `files` that the option `image_folder` selects."""
        image_folder = self.options.image_folder
        if image_folder is None:
            return files
        parents = {
            parent
            for parent in set(map(get_parent, files))
            if matches_directory_option(parent, image_folder)
        }
        if not parents:
            top_names = {name for file in files for name in self.get_directories(file)[:1]}
            problem = f"{self.source.name} has no images in a directory {image_folder!r}."
            raise make_ambiguity_error(problem, "image_folder", sorted(top_names))
        return [file for file in files if get_parent(file) in parents]

    def select_file_set(self, files: list[str]) -> list[str]:
        """Filter by `image_folder`, preferring its exact path, since sets may be nested."""
        image_folder = self.options.image_folder
        exact_matches = [
            file
            for file in files
            if image_folder and _split_path(get_parent(file)) == _split_path(image_folder)
        ]
        return exact_matches or self.filter_by_image_folder(files)

    def list_metadata_files(self, *suffixes: str) -> list[str]:
        """Return the files with `suffixes` that may describe the whole dataset.

        Of a type that has many files, most describe a single image, and are excluded.
        """
        names = sorted(name for name in self.source.files if name.lower().endswith(suffixes))
        names = [name for name in names if not self._is_model_output(name)]
        if len(names) <= _MAX_METADATA_FILES_PER_TYPE:
            return names
        extensions = {name: name.rpartition(".")[2].lower() for name in names}
        extension_counts = Counter(extensions.values())
        image_stems = set(map(get_stem, self.images))
        return [
            name
            for name in names
            if extension_counts[extensions[name]] <= _MAX_METADATA_FILES_PER_TYPE
            or (self.options.label_file and self.matches_label_file(name))
            or (_METADATA_NAME.search(get_base_name(name)) and get_stem(name) not in image_stems)
        ]

    def _is_model_output(self, name: str) -> bool:
        """Return whether `name` belongs to a model's bundle, and `label_file` does not name it."""
        file_name = get_base_name(name)
        directory = name.removesuffix(file_name)
        if file_name not in BUNDLE_FILES:
            return False
        if self.options.label_file and self.matches_label_file(name):
            return False
        return all(
            directory + required in self.source.files for required in (ONNX_FILE, REPORT_FILE)
        )

    def matches_label_file(self, name: str) -> bool:
        """Return whether the option `label_file` allows `name`. train.csv also allows test.csv."""
        label_file = self.options.label_file
        if label_file is None:
            return True
        if label_file.casefold() == NONE:
            return False
        expected = _split_path(label_file)
        actual = name.split("/")[-len(expected) :]
        return list(map(strip_split_words, expected)) == list(map(strip_split_words, actual))

    def read_text(self, name: str) -> str:
        """Read a UTF-8 file, with or without a byte order mark."""
        try:
            return self.source.read_bytes(name).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def matches_directory_option(directory: str, option_value: str) -> bool:
    """Return whether one of the comma-separated paths is a subsequence of `directory`.

    'train_masks' also matches 'val_masks', but 'test' matches only itself.
    """

    def is_subsequence(path: str) -> bool:
        remaining = iter(directory.split("/"))
        return all(
            any(_matches_component(expected, actual) for actual in remaining)
            for expected in _split_path(path)
        )

    paths = filter(str.strip, [option_value, *option_value.split(",")])
    return any(map(is_subsequence, paths))


def _matches_component(expected: str, actual: str) -> bool:
    key = strip_split_words(expected)
    split = parse_split(expected)
    if split in ("val", "test") or not (key or split):
        return expected.casefold() == actual.casefold()
    return key == strip_split_words(actual) and bool(key or parse_split(actual))


def _split_path(path: str) -> list[str]:
    components = path.strip().replace("\\", "/").split("/")
    return [component for component in components if component not in ("", ROOT_DIRECTORY)]

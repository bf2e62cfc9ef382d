"""Reads the ImageFolder layout, in which each image is under a directory named after its class."""

from collections import Counter
from collections.abc import Iterable

from nas_core.core.errors import InputError
from nas_core.data.ingest.description import DatasetDescription, Example
from nas_core.data.ingest.layouts.label_normalization import merge_label_variants
from nas_core.data.ingest.layouts.listing import ROOT_DIRECTORY, DatasetListing
from nas_core.data.ingest.layouts.name_heuristics import (
    SPLIT_BY_WORD,
    is_generic_name,
    is_prediction_directory,
    parse_role,
    parse_split,
    strip_split_words,
    tokenize_name,
)
from nas_core.data.ingest.messages import format_names, format_option, make_ambiguity_error
from nas_core.data.ingest.paths import get_parent
from nas_core.schema.reports import Split

# Up to this many images beside one large directory may be unrelated, such as figures.
_MAX_OUTLIER_IMAGE_COUNT = 20
_MAX_OUTLIER_IMAGE_FRACTION = 0.05

_Tree = dict[str, list[str]]
"""For each directory that contains images, its path's components below the current root."""
_SplitAndLabel = tuple[Split | None, str | None]


def read_class_directories(listing: DatasetListing, images: list[str]) -> DatasetDescription | None:
    """Label `images` by their directories. Return None if no training image gets a label."""
    parser = _TreeParser(listing, Counter(map(get_parent, images)))
    assignments = parser.assign_directories()
    description = DatasetDescription(
        source=listing.source, task="classification", layout="", examples=[]
    )
    for file in images:
        directory = get_parent(file)
        split, label = assignments.get(directory, (None, None))
        if label:
            description.examples.append(Example(file, split, label))
        elif directory in parser.prediction_directories:
            description.unlabelled.append(file)
        elif directory in parser.duplicate_directories:
            description.skip_reasons[file] = "in a second set of the class directories"
        elif directory in assignments or not parser.splits:
            description.skip_reasons[file] = "not in a class directory"
        else:
            description.skip_reasons[file] = "outside the train, val and test directories"
    if not any(example.split in (None, "train") for example in description.examples):
        return None
    merge_label_variants(description)
    splits = f", split into {format_names(sorted(parser.splits))}" if parser.splits else ""
    description.layout = f"One directory per class{splits}."
    return description


class _TreeParser:
    """Finds the levels of a directory tree that hold the splits and the classes."""

    def __init__(self, listing: DatasetListing, image_counts: Counter[str]) -> None:
        self.prediction_directories = set[str]()
        self.duplicate_directories = set[str]()
        self._dataset_name = listing.source.name
        self._image_folder = listing.options.image_folder
        self._image_counts = image_counts
        self._root: list[str] = []
        self._tree: _Tree = {path: list(filter(None, path.split("/"))) for path in image_counts}
        self._descend_to_dataset_root()
        self.splits = self._find_splits()
        if self.prediction_directories and not self.splits:  # Only data/ remains beside test/.
            self._descend_to_dataset_root()
            self.splits = self._find_splits()

    def assign_directories(self) -> dict[str, _SplitAndLabel]:
        """Return the split and the label of each directory's images."""
        if not self.splits:
            tree = self._remove_duplicate_set(self._tree)
            self._check_repeated_subdirectories(tree)
            return {path: (None, parts[0] if parts else None) for path, parts in tree.items()}

        assignments: dict[str, _SplitAndLabel] = {}
        training_labels = set[str]()
        for name in sorted(self.splits, key=lambda name: (self.splits[name] != "train", name)):
            split = self.splits[name]
            tree = self._descend_to_classes(name, training_labels)
            if split == "train":
                tree = self._remove_duplicate_set(tree)
                self._check_repeated_subdirectories(tree)
                training_labels |= _get_top_names(tree)
            labels = _match_training_labels(_get_top_names(tree), training_labels)
            if split != "train" and len(labels) < 2 and training_labels.isdisjoint(labels.values()):
                self.prediction_directories |= tree.keys()
                continue
            for path, parts in tree.items():
                assignments[path] = split, labels[parts[0]] if parts else None
        for path, (_, label) in assignments.items():
            if label and is_prediction_directory(label):
                self.prediction_directories.add(path)
        return {
            path: assignment
            for path, assignment in assignments.items()
            if path not in self.prediction_directories
        }

    def _descend_to_dataset_root(self) -> None:
        """Enter a top-level directory for as long as no other can contain the dataset."""
        while nested_names := _get_nested_top_names(self._tree):
            candidates = _get_top_names(self._tree)
            if len(candidates) != 1:
                candidates = _find_split_parents(self._tree)
            if len(candidates) != 1 or any(map(parse_split, nested_names - candidates)):
                self._check_dominant_directory()
                break
            self._tree = _get_subtree(self._tree, candidates)
            self._root += candidates

    def _descend_to_classes(self, split_name: str, training_labels: set[str]) -> _Tree:
        """Archives often repeat a name, as in train/train/cats/, or add one: test/images/."""
        tree = _get_subtree(self._tree, {split_name})
        while len(names := _get_top_names(tree)) == 1 and not names & training_labels:
            [name] = names
            if not _get_nested_top_names(tree) and not is_generic_name(name) and name != split_name:
                break
            tree = _get_subtree(tree, names)
        return tree

    def _find_splits(self) -> dict[str, Split]:
        """Return the split of each top-level directory, or nothing if those are the classes."""
        tree = self._tree
        self._move_splits_to_top()
        splits = _parse_top_splits(tree)
        has_splits = bool(_get_nested_top_names(tree) & splits.keys()) or (
            "train" in splits.values() and len(splits) > 1
        )
        prediction_names = {
            name
            for name in _get_top_names(tree)
            if is_prediction_directory(name) or splits.get(name, "train") != "train"
        }
        if has_splits:
            prediction_names -= splits.keys()
        for path in _get_subtree(tree, prediction_names):
            self.prediction_directories.add(path)
            del tree[path]
        if not has_splits:
            return {}
        if "train" not in splits.values():
            if splits.keys() == _get_top_names(tree) or not all(map(is_generic_name, splits)):
                raise InputError(
                    f"{self._dataset_name} has {format_names(sorted(splits))} but no train "
                    "directory."
                )
            # The remaining directories are for training.
            for path in _get_subtree(tree, _get_top_names(tree) - splits.keys()):
                tree[path].insert(0, ROOT_DIRECTORY)
            splits[ROOT_DIRECTORY] = "train"
        return splits

    def _move_splits_to_top(self) -> None:
        """Rewrite class/split/ as split/class/."""
        tree = self._tree
        split_parents = _find_split_parents(tree)
        has_top_split = any(name.casefold() in SPLIT_BY_WORD for name in _get_top_names(tree))
        if len(split_parents) < 2 or has_top_split:
            return
        if not all(is_generic_name(name) for parts in tree.values() for name in parts[2:]):
            self._require_image_folder("each be a dataset of its own", split_parents)
        for parts in tree.values():
            parts[:2] = reversed(parts[:2])

    def _remove_duplicate_set(self, tree: _Tree) -> _Tree:
        """Downloads often repeat the class directories inside a sibling of those directories."""
        top_names = _get_top_names(tree)
        edges = {(outer, inner) for outer, inner in _get_top_edges(tree) if inner in top_names}
        repeat_counts = Counter(outer for outer, inner in edges if outer != inner)
        containers = {
            name for name, count in repeat_counts.items() if 2 * count >= max(3, len(top_names))
        }
        containers -= {inner for _, inner in edges}
        if not containers:
            return tree
        duplicates = _get_subtree(tree, containers)
        originals = {path: parts for path, parts in tree.items() if path not in duplicates}
        if self._count_images_by_top_name(originals) != self._count_images_by_top_name(duplicates):
            alternative = f"be a part of what {format_names(sorted(containers))} contains"
            self._require_image_folder(alternative, containers, tree=tree)
        self.duplicate_directories |= duplicates.keys()
        return originals

    def _count_images_by_top_name(self, tree: _Tree) -> Counter[str]:
        counts = Counter[str]()
        for path, parts in tree.items():
            if parts:
                counts[parts[0]] += self._image_counts[path]
        return counts

    def _check_dominant_directory(self) -> None:
        """data/cats and data/dogs beside docs/figure.png are not the classes 'data' and 'docs'."""
        counts = self._count_images_by_top_name(self._tree)
        [(largest, largest_count)] = counts.most_common(1)
        other_count = sum(
            count
            for name, count in counts.items()
            if not (name == largest or parse_split(name) or is_prediction_directory(name))
        )
        outlier_limit = max(
            min(_MAX_OUTLIER_IMAGE_COUNT, largest_count / 5),
            _MAX_OUTLIER_IMAGE_FRACTION * largest_count,
        )
        is_data_directory = is_generic_name(largest) and (
            parse_role(largest) == "image" or "data" in tokenize_name(largest)
        )
        is_dominant = other_count > 0 and (other_count < outlier_limit or is_data_directory)
        has_subdirectories = len(_get_top_names(_get_subtree(self._tree, {largest}))) > 1
        if is_dominant and has_subdirectories and not parse_split(largest):
            alternative = f"be unrelated to the directories inside {largest!r}"
            self._require_image_folder(alternative, [largest])

    def _check_repeated_subdirectories(self, tree: _Tree) -> None:
        """colour/cats and grey/cats may be two versions, or the classes 'colour' and 'grey'."""
        edges = _get_top_edges(tree)
        counts = Counter(inner for _, inner in edges if not is_generic_name(inner))
        top_count = len(_get_top_names(tree))
        repeated = {inner for inner, count in counts.items() if 2 * count > max(2, top_count)}
        if len(repeated) > 1:
            self._require_image_folder(
                f"be versions or parts of a dataset of {format_names(sorted(repeated))}",
                {outer for outer, inner in edges if inner in repeated},
                f" To merge them, set {format_option('class_pattern')} to '{{}}/*'.",
                tree,
            )

    def _require_image_folder(
        self, alternative: str, names: Iterable[str], hint: str = "", tree: _Tree | None = None
    ) -> None:
        """Raise an ambiguity error, unless `image_folder` confirms the current root."""
        root = "/".join(self._root) or ROOT_DIRECTORY
        if self._image_folder in (root, ROOT_DIRECTORY):
            return
        top_names = format_names(sorted(_get_top_names(tree or self._tree)))
        raise make_ambiguity_error(
            f"In {self._dataset_name}, the top directories ({top_names}) could be the classes, or "
            f"{alternative}.{hint} Which directory contains the classes?",
            "image_folder",
            [root, *("/".join([*self._root, name]) for name in sorted(names))],
        )


def _get_top_names(tree: _Tree) -> set[str]:
    return {parts[0] for parts in tree.values() if parts}


def _get_nested_top_names(tree: _Tree) -> set[str]:
    """Return the top-level directories that have subdirectories."""
    return {parts[0] for parts in tree.values() if len(parts) > 1}


def _get_top_edges(tree: _Tree) -> set[tuple[str, str]]:
    """Return each pair of a top-level directory and one of its subdirectories."""
    return {(parts[0], parts[1]) for parts in tree.values() if len(parts) > 1}


def _get_subtree(tree: _Tree, top_names: set[str]) -> _Tree:
    return {path: parts[1:] for path, parts in tree.items() if parts and parts[0] in top_names}


def _find_split_parents(tree: _Tree) -> set[str]:
    """Return the top-level directories that have 'train', and another split or classes in it."""
    with_train = set()
    with_more = set()
    for parts in tree.values():
        if len(parts) < 2 or not is_generic_name(parts[1]):
            continue
        split = parse_split(parts[1])
        if split == "train":
            with_train.add(parts[0])
        if split and (split != "train" or len(parts) > 2):
            with_more.add(parts[0])
    return with_train & with_more


def _parse_top_splits(tree: _Tree) -> dict[str, Split]:
    """Return the top-level directories whose names denote splits rather than classes.

    Without subdirectories, 'train' and 'test_tube' are classes, but 'ct_train' and 'ct_test' not.
    """
    top_names = _get_top_names(tree)
    nested_names = _get_nested_top_names(tree)
    candidates = {name: split for name in top_names if (split := parse_split(name))}
    keyed_splits = {(strip_split_words(name), split) for name, split in candidates.items()}
    split_counts = Counter(key for key, _ in keyed_splits)
    splits = {
        name: split
        for name, split in candidates.items()
        if name in nested_names
        or is_generic_name(name)
        or split_counts[strip_split_words(name)] > 1
    }
    # Beside 'invalid', 'valid' is a class.
    if any(name.casefold().endswith("valid") for name in top_names - splits.keys()):
        return {name: split for name, split in splits.items() if name in nested_names}
    return splits


def _match_training_labels(names: set[str], training_labels: set[str]) -> dict[str, str]:
    """test/Cat is train/cat, and test/A is train/a unless training has both."""
    by_folded_name = {label.casefold(): label for label in sorted(training_labels)}
    return {
        name: name if name in training_labels else by_folded_name.get(name.casefold(), name)
        for name in names
    }

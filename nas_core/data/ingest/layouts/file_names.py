"""Reads the layout in which a file's name contains its class, such as cat.12.jpg."""

from nas_core.data.ingest.description import DatasetDescription, Example
from nas_core.data.ingest.layouts.label_normalization import merge_label_variants
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.ingest.messages import make_ambiguity_error
from nas_core.data.patterns import NamePattern

_COMMON_PATTERNS = (
    "{}_#",
    "{}.#",
    "{}-#",
    "{} (#)",
    "{} #",
    "{}#",
    "{}_*",
    "{}.*",
    "{}-*",
    "*_{}",
    "*-{}",
)
_MAX_SAMPLE_COUNT = 1000


def read_file_names(
    listing: DatasetListing, images: list[str], class_pattern: str
) -> DatasetDescription:
    """Label `images` with what `class_pattern` captures from their names."""
    pattern = NamePattern(class_pattern)
    description = DatasetDescription(
        source=listing.source,
        task="classification",
        layout=f"Classes are captured from file names by {class_pattern!r}.",
        examples=[],
    )
    labels = {file: pattern.capture(file) for file in images}
    training_labels = {
        label for file, label in labels.items() if not listing.is_prediction_input(file)
    }
    for file, label in labels.items():
        if label and label in training_labels:
            description.examples.append(Example(file, listing.get_split(file), label))
        elif listing.is_prediction_input(file):
            description.unlabelled.append(file)
        else:
            description.skip_reasons[file] = f"its name does not match {class_pattern!r}"
    if 2 * len(description.examples) <= len(description.skip_reasons):
        mismatch = next(iter(description.skip_reasons), images[0])
        problem = f"Most names, such as {mismatch}, do not match {class_pattern!r}."
        candidates = suggest_class_patterns(listing, images)
        raise make_ambiguity_error(problem, "class_pattern", candidates)
    merge_label_variants(description)
    return description


def suggest_class_patterns(listing: DatasetListing, images: list[str]) -> list[str]:
    """Return the common patterns that sort nearly all names into a few classes, one per result."""
    training_files = [file for file in images if not listing.is_prediction_input(file)]
    sample = training_files[:: 1 + len(training_files) // _MAX_SAMPLE_COUNT]
    pattern_by_labels: dict[tuple[str, ...], str] = {}
    for pattern in _COMMON_PATTERNS:
        labels = [
            label.strip(" _.-") for label in map(NamePattern(pattern).capture, sample) if label
        ]
        if len(labels) >= 0.9 * len(sample) and 2 <= len(set(labels)) <= len(sample) / 3:
            pattern_by_labels.setdefault(tuple(labels), pattern)
    return list(pattern_by_labels.values())

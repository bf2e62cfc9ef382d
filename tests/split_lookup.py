"""Reads the split of every image, which a packed dataset records only for test images."""

from nas_core.data.ingest.layouts.autodetect import describe_dataset
from nas_core.data.ingest.pipeline import DatasetImport
from nas_core.data.options import ImportOptions
from nas_core.data.sources import open_source
from nas_core.schema.reports import SPLITS
from tests.samples import write_zip


def get_splits(tmp_path, files, **options):
    """Return each image file's split in a fresh import."""
    import_options = ImportOptions(**options)
    with open_source(write_zip(tmp_path / "data.zip", files)) as source:
        description = describe_dataset(source, import_options)
        result = DatasetImport(description, import_options, directory=None)
    pairs = zip(result.dataset.examples, result.assignment.split_indices, strict=True)
    return {example.file: SPLITS[index] for example, index in pairs}

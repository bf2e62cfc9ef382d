"""Classification datasets in CIFAR's formats or as arrays."""

import io
import pickle

import numpy as np
import pytest

from tests.data.ingest.classification_samples import (
    EXPECTED,
    IMAGES,
    LABELS,
    LAYOUTS,
    NAMES,
    NAMES_FILE,
    ROWS,
    encode_zip,
    make_array_files,
    make_image_files,
    prefix_paths,
)
from tests.samples import get_question, import_files, inspect_files, read_examples


class Python2Pickler(pickle._Pickler):
    """Writes both str and bytes as Python 2 strings, which CIFAR's own pickles have."""

    def save_string(self, value):
        raw = value if isinstance(value, bytes) else value.encode()
        self.write(pickle.BINSTRING + len(raw).to_bytes(4, "little") + raw)

    dispatch = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}


def encode_pickle(value, protocol):
    if protocol != "Python 2":
        return pickle.dumps(value, protocol)
    stream = io.BytesIO()
    Python2Pickler(stream, 2).dump(value)
    return stream.getvalue().replace(b"numpy._core", b"numpy.core")


def make_cifar_files(protocol, is_cifar_100=False):
    planes = IMAGES.transpose(0, 3, 1, 2).reshape(27, -1)
    names = (
        ("train", "test", "meta")
        if is_cifar_100
        else ("data_batch_1", "test_batch", "batches.meta")
    )
    key = b"fine_label" if is_cifar_100 else b"label"
    files = {}
    for name, part in zip(names, (slice(21), slice(21, 27)), strict=False):
        if protocol:
            batch = {b"data": planes[part], key + b"s": LABELS[part].tolist()}
            files[name] = encode_pickle(batch, protocol)
        else:
            columns = [LABELS[part], planes[part]]
            if is_cifar_100:
                columns.insert(0, np.zeros_like(LABELS[part]))  # The coarse labels.
            files[f"{name}.bin"] = np.column_stack(columns).astype(np.uint8).tobytes()
    if protocol:
        return files | {names[2]: encode_pickle({key + b"_names": NAMES}, protocol)}
    return files | {
        "fine_label_names.txt" if is_cifar_100 else "batches.meta.txt": b"ant\nbee\ncat\n\n"
    }


@pytest.mark.parametrize("is_cifar_100", [False, True])
@pytest.mark.parametrize("protocol", [None, "Python 2", 2, 4, 5])
def test_cifar_matches_class_directories_including_generated_splits(
    protocol, is_cifar_100, tmp_path
):
    rows = [(i, c if protocol else c[-3:], s.replace("val", "train")) for i, c, s in ROWS]
    expected = import_files(tmp_path, make_image_files("{s}/{c}/{i}.png", rows))
    assert read_examples(
        import_files(tmp_path, make_cifar_files(protocol, is_cifar_100))
    ) == read_examples(expected)


def test_an_archive_beside_its_extracted_files_is_ignored(tmp_path):
    files = prefix_paths("cifar-10-batches-py", make_cifar_files(4))
    report = inspect_files(tmp_path, files | {"cifar-10-python.zip": encode_zip(files)})
    assert (report.classes, sum(report.splits.values())) == (NAMES, 27)


@pytest.mark.parametrize("files", [make_cifar_files(4), LAYOUTS["idx"]])
def test_several_sets_of_arrays_are_ambiguous(files, tmp_path):
    two_sets = prefix_paths("raw", files) | prefix_paths("zalando/raw", files)
    assert get_question(tmp_path, two_sets) == ("image_folder", ["raw", "zalando/raw"])
    for image_folder in ("raw", "zalando/raw"):
        assert (
            sum(inspect_files(tmp_path, two_sets, image_folder=image_folder).splits.values()) == 27
        )


def test_floats_slightly_above_one_are_rescaled(tmp_path):
    data = import_files(tmp_path, make_array_files("x_{}", "y_{}", IMAGES / 250) | NAMES_FILE)
    assert read_examples(data) == EXPECTED
    assert "from 0 to 1.02 are scaled" in data.report.warnings[0]

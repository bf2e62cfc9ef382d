"""Label tables, with the formatting variations of spreadsheets and manual entry."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nas_core.core.errors import InputError
from tests.data.ingest.classification_samples import (
    EXPECTED,
    FLAT_IMAGE_FILES,
    LABELS,
    NAMES,
    PNG,
    ROWS,
    make_image_files,
    make_table,
    prefix_paths,
)
from tests.samples import import_files, inspect_files, make_noise_files, read_examples


def test_a_preview_image_or_a_root_directory_does_not_affect_a_table(tmp_path):
    files = FLAT_IMAGE_FILES | {"labels.csv": make_table("file,label", "{i},{c}")}
    for extra in ({}, {"preview.png": PNG[0]}):
        report = inspect_files(tmp_path, prefix_paths("test data", files) | extra)
        assert (report.classes, sum(report.splits.values())) == (NAMES, 27)
        assert extra or not any("Only images" in warning for warning in report.warnings)


@pytest.mark.parametrize(("name", "options"), [("a.csv", {}), ("a.txt", {"label_file": "a.txt"})])
def test_a_table_is_found_among_many_text_files(name, options, tmp_path):
    files = FLAT_IMAGE_FILES | {f"notes/n{i}.txt": b"sunny" for i in range(60)}
    files[name] = make_table("file,label", "{i},{c}")
    assert inspect_files(tmp_path, files, **options).classes == NAMES


def test_labels_are_unicode_normalized(tmp_path):
    text = make_table("file,label", "{i},{c}").decode().replace("bee", "be\u0301", 2)
    report = inspect_files(
        tmp_path, FLAT_IMAGE_FILES | {"a.csv": text.replace("bee", "bé").encode()}
    )
    assert report.classes == ["ant", "big cat", "bé"]


@pytest.mark.parametrize("typo", ["bee.", "Bee", "\uff42\uff45\uff45", "bee\0", " bee "])
def test_a_label_variant_does_not_become_a_class(typo, tmp_path):
    text = make_table("file,label", "{i},{c}").decode().replace("bee", typo, 2)
    assert inspect_files(tmp_path, FLAT_IMAGE_FILES | {"a.csv": text.encode()}).classes == NAMES


@pytest.mark.parametrize("names", [["A", "a", "b"], ["x", "x2", "x²"], ["-.", "-..", "-..."]])
def test_similar_but_distinct_labels_are_not_merged(names, tmp_path):
    rows = [(i, names[LABELS[i]], split) for i, _, split in ROWS]
    classes = inspect_files(
        tmp_path, FLAT_IMAGE_FILES | {"a.csv": make_table("file,label", "{i},{c}", rows)}
    ).classes
    assert set(classes) == set(names)


def test_the_error_names_a_table_without_a_usable_row(tmp_path):
    with pytest.raises(InputError, match=r"No row of a\.csv has both"):
        inspect_files(tmp_path, FLAT_IMAGE_FILES | {"a.csv": b"file,label\n"})


def test_trainval_means_train_and_numeric_splits_give_a_warning(tmp_path):
    def inspect_with_splits(train, test):
        rows = [(i, c, test if s == "test" else train) for i, c, s in ROWS]
        return inspect_files(
            tmp_path,
            FLAT_IMAGE_FILES | {"a.csv": make_table("file,label,split", "{i},{c},{s}", rows)},
        )

    assert inspect_with_splits("trainval", "test").split_origins == {
        "train": "given",
        "val": "made",
        "test": "given",
    }
    assert "'split' of a.csv has '0', '2', not train" in inspect_with_splits(0, 2).warnings[0]


@given(
    delimiter=st.sampled_from(",;\t"),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "My labels\n\n", "Exported{0}today{0}\n{0}{0}\n", "sep={0}\n"]),
    header=st.sampled_from([["file", "label", "split"], ["Image Name", "KIND", "Set"], None]),
    columns=st.permutations(range(3)),
    name=st.sampled_from(["{i:03}.png", "{i:03}.PNG", "{i}", "./images/{i:03}.png"]),
    cell=st.sampled_from(["{}", '"{}"', " {} "]),
    rows=st.permutations(ROWS),
    byte_order_mark=st.sampled_from(["", "\ufeff"]),
)
def test_every_table_dialect_gives_the_same_dataset(
    delimiter,
    line_ending,
    title,
    header,
    columns,
    name,
    cell,
    rows,
    byte_order_mark,
    tmp_path_factory,
):
    cells = [[name.format(i=i), label, split.title()] for i, label, split in rows]
    if header:
        cells.insert(0, header)
    lines = [delimiter.join(cell.format(row[column]) for column in columns) for row in cells]
    text = "\n".join([*lines[:5], "", *lines[5:], delimiter * 2])
    if header:
        text = title.format(delimiter) + text
    files = FLAT_IMAGE_FILES | {
        "Labels.CSV": (byte_order_mark + text.replace("\n", line_ending)).encode()
    }
    assert read_examples(import_files(tmp_path_factory.mktemp("table"), files)) == EXPECTED


def test_a_competitions_test_images_are_unlabelled_and_its_submission_is_ignored(tmp_path):
    files = make_image_files("train/{i}.png") | make_noise_files(f"test/{i}.png" for i in range(5))
    files |= {"train.csv": make_table("id,label", "{i},{c}"), "test.csv": b"id\n0\n1\n2\n3\n4"}
    del files["train/3.png"]
    data = import_files(tmp_path, files | {"sample_submission.csv": b"id,label\n0,ant\n1,bee\n"})
    assert data.manifest.unlabelled == [f"test/{i}.png" for i in range(5)]
    assert sum(data.report.splits.values()) == 26
    assert [s.file for s in data.report.skipped] == ["sample_submission.csv", "train.csv: 3"]

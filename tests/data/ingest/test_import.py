"""Importing class directories from each kind of container."""

import io
import shutil
import zipfile
from dataclasses import replace

import pytest
from PIL import Image

from nas_core.core.errors import InputError
from nas_core.data.archives import File
from nas_core.data.ingest.pipeline import import_dataset, inspect_dataset
from nas_core.data.packed import TEST_ARCHIVE_NAME
from nas_core.data.sources import open_source
from tests.samples import (
    encode_image,
    get_question,
    inspect_files,
    make_noise,
    make_noise_files,
    make_shape_files,
    write_directory,
    write_tar,
    write_zip,
)

WRITERS = {
    "directory": write_directory,
    "zip": write_zip,
    "tar": write_tar,
    "tar.gz": lambda path, files: write_tar(path, files, "gz"),
    "reversed zip": lambda path, files: write_zip(path, dict(reversed(files.items()))),
}


def make_paths(pattern, count=10, classes=("cat", "dog")):
    return [pattern.format(c=c, i=i) for c in classes for i in range(count)]


@pytest.mark.parametrize("container", WRITERS)
def test_every_container_imports_the_same(container, shapes_data, tmp_path):
    wrapped = {f"my data/v2/{name}": content for name, content in make_shape_files().items()}
    ignored_files = {
        "__MACOSX/across/._0.png": b"x",
        "my data/.DS_Store": b"x",
        ".git/a/b.png": b"x",
    }
    data = import_dataset(
        WRITERS[container](tmp_path / "data", wrapped | ignored_files), tmp_path / "out"
    )
    assert data.manifest.digest == shapes_data.manifest.digest
    assert replace(data.report, samples=[]) == replace(shapes_data.report, samples=[])


def test_rows_hold_the_files_pixels_and_labels_and_the_splits_are_disjoint(tmp_path, monkeypatch):
    monkeypatch.setattr("nas_core.data.shards.SHARD_BYTES", 7 * 12 * 12 * 3)
    files = make_noise_files(make_paths("{c}/{i}.png", 40))
    expected = {make_noise(seed).tobytes(): name[:3] for seed, name in enumerate(files)}
    data = import_dataset(write_directory(tmp_path / "in", files), tmp_path / "out")
    assert data.report.class_counts == {"train": [26, 29], "val": [10, 4], "test": [4, 7]}
    for split in ("train", "val"):
        rows = data.rows[split]
        for image, label in zip(data.read(rows, (12, 12)), data.rows["labels"][rows], strict=True):
            assert expected.pop(image.tobytes()) == data.report.classes[label]
    with zipfile.ZipFile(data.directory / TEST_ARCHIVE_NAME) as archive:
        assert all(archive.read(name) == files[name] for name in data.manifest.test_labels)
    assert set(expected) == {
        make_noise([*files].index(n)).tobytes() for n in data.manifest.test_labels
    }


@pytest.mark.parametrize(
    "patterns",
    [
        ("train/{c}/{i}.png", "val/{c}/{i}.png", "test/{c}/{i}.png"),
        ("x/Training/{c}/{i}.PNG", "x/valid/{c}/{i}.png", "x/Testing/{c}/deeper/{i}.png"),
        ("seg_train/seg_train/{c}/{i}.png", "Validation Set/{c}/{i}.png", "seg_test/{c}/{i}.png"),
        ("{c}/train/{i}.png", "{c}/val/{i}.png", "{c}/test/{i}.png"),
        ("images/{c}/{i}.png", "val/{c}/{i}.png", "test/{c}/{i}.png"),
        ("train\\{c}\\{i}.png", "val\\{c}\\{i}.png", "test\\{c}\\{i}.png"),
    ],
)
def test_given_splits_are_kept(patterns, tmp_path):
    files = [
        n
        for pattern, count in zip(patterns, (12, 3, 5), strict=True)
        for n in make_paths(pattern, count)
    ]
    report = inspect_files(tmp_path, make_noise_files(files))
    assert (report.classes, report.skipped) == (["cat", "dog"], [])
    assert report.splits == {"train": 24, "val": 6, "test": 10}
    assert set(report.split_origins.values()) == {"given"}


def test_a_missing_validation_split_is_taken_from_training(tmp_path):
    files = make_paths("train/{c}/{i}.png", 20) + make_paths("test/{c}/{i}.png", 4, ("Cat", "DOG"))
    report = inspect_files(tmp_path, make_noise_files(files))
    assert report.class_counts == {"train": [16, 14], "val": [4, 6], "test": [4, 4]}
    assert report.split_origins == {"train": "given", "val": "made", "test": "given"}


@pytest.mark.parametrize(
    "classes",
    [
        ("bus", "train"),
        ("bullet_train", "cat", "test_tube"),
        ("1", "2", "10"),
        ("mask", "no mask"),
        ("invalid", "valid"),
        ("é", "кот", "猫"),
    ],
)
def test_class_names(classes, tmp_path):
    report = inspect_files(tmp_path, make_noise_files(make_paths("{c}/{i}.png", classes=classes)))
    assert report.classes == list(classes)


def test_skipped_files_are_listed_with_their_reasons(tmp_path):
    extras = ["train/loose.png", "test/bird/0.png", "samples/cat/0.png"]
    files = make_noise_files(
        make_paths("train/{c}/{i}.png") + make_paths("test/{c}/{i}.png", 2) + extras
    )
    files |= {
        "README.md": b"hello",
        "train/cat/empty.png": b"",
        "train/cat/cut.png": encode_image(make_noise(99))[:200],
        "train/dog/copy.png": files["test/dog/0.png"],
    }
    reasons = {
        entry.file: entry.reason.split(":")[0] for entry in inspect_files(tmp_path, files).skipped
    }
    assert reasons == {
        "README.md": "not a supported image type",
        "samples/cat/0.png": "outside the train, val and test directories",
        "test/bird/0.png": "no training images of class 'bird'",
        "train/cat/cut.png": "cannot be decoded",
        "train/cat/empty.png": "empty, locked, or a broken link",
        "train/dog/copy.png": "a duplicate of test/dog/0.png",
        "train/loose.png": "not in a class directory",
    }


def test_duplicates_stay_in_one_generated_split(tmp_path):
    originals = make_noise_files(make_paths("{c}/{i}.png", 20))
    files = {
        f"{name}-{copy}.png": content for name, content in originals.items() for copy in range(3)
    }
    data = import_dataset(write_directory(tmp_path / "in", files), tmp_path / "out")
    train, val = (
        {i.tobytes() for i in data.read(data.rows[s], (12, 12))} for s in ("train", "val")
    )
    test = {name.split("-")[0] for name in data.manifest.test_labels}
    assert len(train | val) + len(test) == len(train) + len(val) + len(test) == 40


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "contains no images"),
        (["a.png", "b.png"], "has images but no class directories"),
        (["data/cats/a.png", "data/cats/b.png"], "only one class, 'cats'"),
        (["train/cat/a.png", "test/cat/b.png"], "only one class, 'cat'"),
        (["train/a.png", "test/a.png"], "no class directories"),
        (["images/a.png", "masks/b.png"], "looks like images and masks"),
        (["val/cat/a.png", "test/cat/b.png"], "no train directory"),
        (
            [*make_paths("data/{c}/{i}.png"), "docs/figure.png"],
            "top directories .* the directories inside 'data'",
        ),
        (
            make_paths("data/{c}/{i}.png") + make_paths("examples/{c}{i}.png"),
            "top directories .* the directories inside 'data'",
        ),
        (
            make_paths("colour/class_{c}/{i}.png", 3, "01")
            + make_paths("grey/class_{c}/{i}.png", 3, "01"),
            "versions",
        ),
        (["ct_train/a.png", "ct_test/b.png"], "no class directories"),
        (make_paths("train_{c}/{i}.png") + make_paths("test_{c}/{i}.png"), "no class directories"),
        (["cat/a.png", "dog/b.png"], "Give each class at least 3"),
    ],
)
def test_unusable_layouts_are_explained(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        import_dataset(write_directory(tmp_path / "in", make_noise_files(files)), tmp_path / "out")


@pytest.mark.parametrize("container", ["zip", "tar", "tar.gz"])
@pytest.mark.parametrize("kept_fraction", [0.0, 0.3, 0.5, 0.9])
def test_a_truncated_archive_is_rejected(container, kept_fraction, tmp_path):
    path = WRITERS[container](tmp_path / "data", make_shape_files())
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction) // 1536 * 1536])
    with pytest.raises(InputError, match=r"damaged or incomplete|not a directory, a zip or a tar"):
        inspect_dataset(path)


@pytest.mark.parametrize("container", ["zip", "tar.gz"])
def test_a_corrupt_archive_is_rejected(container, tmp_path):
    path = WRITERS[container](tmp_path / "data", make_shape_files())
    content = bytearray(path.read_bytes())
    content[50_000:50_100] = bytes(100)
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"damaged|Cannot read"):
        inspect_dataset(path)


def test_names_in_an_archive_never_become_paths(tmp_path):
    files = make_noise_files(make_paths("../../{c}/{i}.png"))
    inner = tmp_path / "a" / "b"
    inner.mkdir(parents=True)
    assert import_dataset(write_tar(inner / "in", files), inner / "out").report.classes == [
        "cat",
        "dog",
    ]
    assert not list(tmp_path.rglob("*.png"))


def test_symlinks_are_followed_except_in_cycles(tmp_path):
    write_directory(tmp_path / "elsewhere", make_noise_files(make_paths("{c}/{i}.png")))
    root = tmp_path / "in"
    root.mkdir()
    for name in ("cat", "dog"):
        (root / name).symlink_to(tmp_path / "elsewhere" / name)
    (root / "cat" / "up").symlink_to(root)
    assert sum(inspect_dataset(root).splits.values()) == 20


@pytest.mark.parametrize(
    ("patterns", "stray"),
    [
        (["data/train/{c}/{i}.png", "data/test/{c}/{i}.png"], "samples/x.png"),
        (["all/{c}/{i}.png"], "preview.png"),
    ],
)
def test_stray_images_never_become_a_class(patterns, stray, tmp_path):
    files = [name for pattern in patterns for name in make_paths(pattern)]
    report = inspect_files(tmp_path, make_noise_files([*files, stray]))
    assert (report.classes, [entry.file for entry in report.skipped]) == (["cat", "dog"], [stray])


@pytest.mark.parametrize("prefix", ["", "pets/", "train/"])
def test_a_second_set_of_the_class_directories_is_not_a_class(prefix, tmp_path):
    files = make_noise_files(make_paths(prefix + "{c}/{i}.png"))
    files |= {f"{prefix}pets/{name.removeprefix(prefix)}": png for name, png in files.items()}
    if prefix == "train/":
        files |= {
            f"test/{c}/0.png": encode_image(make_noise(90 + i))
            for i, c in enumerate(["cat", "dog"])
        }
    report = inspect_files(tmp_path, files)
    assert (report.classes, len(report.skipped)) == (["cat", "dog"], 20)
    assert {entry.reason for entry in report.skipped} == {
        "in a second set of the class directories"
    }


def test_two_different_sets_of_class_directories_are_ambiguous(tmp_path):
    files = make_noise_files(make_paths("{c}/{i}.png") + make_paths("more/{c}/{i}.png", 12))
    assert get_question(tmp_path, files) == ("image_folder", [".", "more"])
    for image_folder, image_count in [(".", 20), ("more", 24)]:
        report = inspect_files(tmp_path, files, image_folder=image_folder)
        assert (report.classes, sum(report.splits.values())) == (["cat", "dog"], image_count)


def test_a_duplicate_of_a_test_image_is_removed_from_validation(tmp_path):
    files = make_noise_files(
        [n for split in ("train", "val", "test") for n in make_paths(split + "/{c}/{i}.png")]
    )
    report = inspect_files(tmp_path, files | {"val/cat/0.png": files["test/cat/3.png"]})
    assert [(s.file, s.reason) for s in report.skipped] == [
        ("val/cat/0.png", "a duplicate of test/cat/3.png")
    ]


def test_names_that_are_not_utf8_survive_the_whole_import(tmp_path):
    files = make_noise_files(make_paths("{c}/\udce9{i}.png", classes=("caf\udce9", "tea")))
    data = import_dataset(write_tar(tmp_path / "in", files), tmp_path / "out")
    assert data.report.classes == ["caf%E9", "tea"]
    with open_source(data.directory / TEST_ARCHIVE_NAME) as archive:
        assert archive.files.keys() == data.manifest.test_labels.keys()


def test_a_zips_names_are_utf8_even_without_the_flag(tmp_path):
    files = make_noise_files(make_paths("{c}/{i}.png", classes=("cafeXX", "catXXX")))
    content = write_zip(io.BytesIO(), files).getvalue()
    content = content.replace(b"cafeXX", b"caf\xe9 1").replace(b"catXXX", "кот".encode())
    path = tmp_path / "in"
    path.write_bytes(content)
    assert inspect_dataset(path).classes == ["caf%E9 1", "кот"]


def test_an_empty_directory_is_listed(tmp_path):
    root = write_directory(tmp_path / "in", make_noise_files(make_paths("{c}/{i}.png")))
    (root / "bird" / "young").mkdir(parents=True)
    archives = (shutil.make_archive(tmp_path / "packed", kind, root) for kind in ("zip", "tar"))
    for report in map(inspect_dataset, (root, *archives)):
        assert report.classes == ["cat", "dog"]
        assert [(s.file, s.reason) for s in report.skipped] == [
            ("bird/young/", "an empty directory")
        ]


def test_an_image_without_read_permission_is_skipped(tmp_path, monkeypatch):
    def open_unless_private(file):
        if file.opener_argument.endswith("cat/0.png"):
            raise PermissionError
        return file.opener(file.opener_argument)

    monkeypatch.setattr(File, "open", open_unless_private)  # Root may read any file.
    report = inspect_dataset(
        write_directory(tmp_path / "in", make_noise_files(make_paths("{c}/{i}.png")))
    )
    assert [(s.file, s.reason) for s in report.skipped] == [
        ("cat/0.png", "Permission denied: cat/0.png")
    ]


def test_a_broken_link_is_listed(tmp_path):
    root = write_directory(tmp_path / "in", make_noise_files(make_paths("{c}/{i}.png")))
    (root / "cat" / "gone.png").symlink_to("nowhere.png")
    (root / "cat" / "again.png").symlink_to("0.png")
    for path in (root, shutil.make_archive(tmp_path / "packed", "tar", root)):
        report = inspect_dataset(path)
        assert ([s.file for s in report.skipped], sum(report.splits.values())) == (
            ["cat/gone.png"],
            21,
        )


def test_a_full_disk_is_not_reported_as_a_corrupt_archive(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "nas_core.data.archives.TemporaryFile", lambda dir: io.FileIO("/dev/full", "w")
    )
    write_tar(tmp_path / "data.tgz", make_shape_files(), "gz")
    with pytest.raises(OSError, match="No space left"):
        import_dataset(tmp_path / "data.tgz", tmp_path / "packed")


def test_a_multipage_tiff_gives_a_warning(tmp_path):
    pages = [Image.fromarray(make_noise(seed, (8, 8))) for seed in range(2)]
    stack = encode_image(pages[0], "TIFF", save_all=True, append_images=pages[1:])
    files = make_noise_files(make_paths("{c}/{i}.png", 20))
    assert (
        "first page of a multi-page TIFF"
        in inspect_files(tmp_path, files | {"cat/z.tif": stack}).warnings[0]
    )

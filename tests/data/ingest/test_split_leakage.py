"""Generated splits have no leakage, and leakage in given splits is reported."""

import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from nas_core.core.errors import InputError
from nas_core.data.ingest.near_duplicates import compute_descriptor, find_similar_pairs
from tests.samples import (
    encode_image,
    import_files,
    inspect_files,
    make_noise,
    make_noise_files,
    make_photo,
)

VARIANTS = {
    "re-encoded": lambda image: Image.open(io.BytesIO(encode_image(image, "JPEG", quality=40))),
    "resized": lambda image: image.resize((61, 57)),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "gamma": lambda image: image.point(lambda value: int(255 * (value / 255) ** 0.7)),
    "cropped": lambda image: image.crop((1, 1, 40, 39)),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "rotated and re-encoded": lambda image: VARIANTS["re-encoded"](image.rotate(90)),
}


def encode_with_group_marker(pixels, group):
    """Write the group id into the corners, so that it survives flips and rotations."""
    pixels = np.array(pixels)
    pixels[np.ix_(*[range(-3, 3)] * 2)] = group
    return encode_image(pixels)


def read_groups_by_split(data):
    groups = {
        s: set(data.read(data.rows[s], data.report.stored_size)[:, 0, 0, 0].tolist())
        for s in ("train", "val")
    }
    return groups | {
        "test": {int(name.rpartition("/")[2].split("_")[-2]) for name in data.manifest.test_labels}
    }


def assert_groups_are_disjoint(data, group_count):
    train, val, test = read_groups_by_split(data).values()
    assert len(train) + len(val) + len(test) == len(train | val | test) == group_count
    assert min(len(val), len(test)) >= 2


@pytest.mark.parametrize("variant", VARIANTS)
def test_near_duplicates_stay_in_one_split_whatever_their_names(variant, tmp_path):
    files = {}
    for group in range(40):
        original = Image.fromarray(make_photo(group, (40, 40)))
        for copy, image in enumerate([original, VARIANTS[variant](original)]):
            files[f"{'ab'[group % 2]}/{copy}_{group}_.png"] = encode_with_group_marker(image, group)
    assert_groups_are_disjoint(import_files(tmp_path, files), 40)


def make_video_frames(video, count, step=2):
    scene = np.hstack([make_photo(10 * video + part, (40, 40)) for part in range(4)])
    return [scene[:, step * frame :][:, :40] for frame in range(count)]


def test_consecutive_frames_stay_in_one_split(tmp_path):
    files = {
        f"{'ab'[video % 2]}/x_{video}_{number}.png": encode_with_group_marker(frame, video)
        for video in range(14)
        for number, frame in enumerate(make_video_frames(video, 12, step=1))
    }
    assert_groups_are_disjoint(import_files(tmp_path, files), 14)


def test_one_long_video_per_class_is_cut_with_a_warning(tmp_path):
    files = {
        f"{v}/{n}.png": encode_image(frame)
        for v in (1, 2)
        for n, frame in enumerate(make_video_frames(v, 60, 1))
    }
    report = inspect_files(tmp_path, files)
    assert min(report.splits.values()) > 0
    assert "nearly identical images are too long" in report.warnings[0]


def test_uniformly_similar_images_are_not_near_duplicates(tmp_path):
    shared_content = make_photo(0).astype(float)
    files = {
        f"{i % 2}/{i}.png": encode_image(np.uint8(0.8 * shared_content + 0.2 * make_photo(i)))
        for i in range(1, 201)
    }
    report = inspect_files(tmp_path, files)
    assert (report.splits, report.warnings) == ({"train": 145, "val": 24, "test": 31}, [])


def test_every_near_duplicate_is_found_among_many_images():
    originals = [Image.fromarray(make_photo(seed)) for seed in range(2000)]
    images = originals + [VARIANTS["gamma"](image) for image in originals[:200]]
    similar = find_similar_pairs(
        np.stack([*map(compute_descriptor, images)]), np.zeros(2200, int), np.arange(2200)
    )
    near_duplicates = np.unique(similar.pairs[similar.is_near_duplicate], axis=0)
    assert near_duplicates.tolist() == [[i, 2000 + i] for i in range(200)]


def test_rotated_duplicates_are_found_only_within_a_class():
    originals = [Image.fromarray(make_photo(seed)) for seed in range(2000)]
    transpositions = list(Image.Transpose)
    images = originals + [
        image.transpose(transpositions[i % 7]) for i, image in enumerate(originals[:200])
    ]
    labels = (np.arange(2200) >= 2100).astype(int)
    similar = find_similar_pairs(
        np.stack([*map(compute_descriptor, images)]), labels, np.arange(2200)
    )
    near_duplicates = np.unique(similar.pairs[similar.is_near_duplicate], axis=0)
    assert near_duplicates.tolist() == [[i, 2000 + i] for i in range(100)]


def test_roboflow_augmentations_stay_in_one_split(tmp_path):
    files = {
        f"{'ab'[group % 2]}/x_{group}_jpg.rf.{seed:032x}.png": encode_with_group_marker(
            make_photo(seed), group
        )
        for group in range(40)
        for seed in range(3 * group, 3 * group + 3)
    }
    assert_groups_are_disjoint(import_files(tmp_path, files), 40)


def make_horizon(top, left):
    """Return an image of sky and ground, with a small object at `top` and `left`."""
    pixels = np.repeat(np.uint8([200, 60]), 16 * 32 * 3).reshape(32, 32, 3)
    pixels[top : top + 4, left : left + 4] += 40
    return encode_image(pixels)


def test_a_dimmed_image_is_a_near_duplicate_and_two_horizons_are_not(tmp_path):
    files = {f"{'ab'[i % 2]}/{i}.png": encode_image(make_photo(i, (32, 32))) for i in range(60)}
    files |= {"a/deer.png": make_horizon(12, 14), "b/ship.png": make_horizon(16, 20)}
    files["b/dim.png"] = encode_image(make_photo(0, (32, 32)) // 2)
    assert inspect_files(tmp_path, files).warnings == [
        "Near-duplicate images have different labels: 1 case, such as a/0.png and b/dim.png."
    ]


PATIENT_FILES = {
    f"{'ab'[p % 2]}/p_{p}_{i}.png": encode_with_group_marker(make_noise(3 * p + i), p)
    for p in range(20)
    for i in range(3)
}


def make_patient_table(header):
    """Return a table whose patient ids mix upper and lower case."""
    rows = (f"{n},{n[0]},{'pP'[i % 2]}{n.split('_')[1]}" for i, n in enumerate(PATIENT_FILES))
    return {"meta.csv": "\n".join([f"file,label,{header}", *rows]).encode()}


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (PATIENT_FILES, {"group_pattern": "p_{}_#"}),
        (PATIENT_FILES | make_patient_table("Patient ID"), {}),
        (PATIENT_FILES | make_patient_table("farm"), {"group_column": "Farm"}),
        ({name.replace("p_", "patient_"): content for name, content in PATIENT_FILES.items()}, {}),
    ],
)
def test_groups_stay_in_one_split(files, options, tmp_path):
    data = import_files(tmp_path, files, **options)
    assert_groups_are_disjoint(data, 20)
    assert "20 groups" in data.report.layout
    assert len(set(data.rows["groups"][data.rows["train"]])) == data.report.splits["train"] / 3


def test_too_few_groups_are_rejected_unless_grouping_is_disabled(tmp_path):
    rows = (f"{name},{name[0]},{number % 2}" for number, name in enumerate(PATIENT_FILES))
    files = PATIENT_FILES | {"meta.csv": "\n".join(["file,label,session", *rows]).encode()}
    with pytest.raises(InputError, match="too few different groups"):
        import_files(tmp_path, files)
    assert import_files(tmp_path, files, group_column="none").report.splits["test"] == 8


def test_leakage_between_given_splits_is_reported(tmp_path):
    files = {
        f"{split}/{'ab'[i % 2]}/{i // 2}_{i}.png": encode_image(make_photo(i))
        for split, members in {
            "train": range(40),
            "val": range(40, 50),
            "test": range(50, 60),
        }.items()
        for i in members
    }
    files["train/a/near_0.png"] = encode_image(VARIANTS["darker"](Image.fromarray(make_photo(50))))
    files["train/b/same_0.png"] = encode_image(make_photo(51), "BMP")
    files["train/b/wrong_0.png"] = encode_image(make_photo(0))
    files["val/a/3_99.png"] = encode_image(make_photo(99))
    label_warning, duplicate_warning, near_warning, group_warning = inspect_files(
        tmp_path, files, group_pattern="{}_#"
    ).warnings
    assert (
        "different labels: 1 case, such as train/a/0_0.png and train/b/wrong_0.png" in label_warning
    )
    assert (
        "Skipped 1 image with an exact duplicate in a later split, such as train/b/same_0"
        in duplicate_warning
    )
    assert "train/a/near_0.png, which resembles test/a/25_50.png" in near_warning
    assert "share 1 group ('3')" in group_warning


def test_a_tiny_validation_split_is_topped_up(tmp_path):
    counts = {"train": 100, "val": 2, "test": 5}
    names = (f"{split}/{c}/{i}.png" for split, n in counts.items() for c in "ab" for i in range(n))
    report = inspect_files(tmp_path, make_noise_files(names))
    assert (report.splits["val"], report.split_origins["val"]) == (28, "topped up")


def test_a_class_of_one_image_stays_in_training_with_a_warning(tmp_path):
    report = inspect_files(
        tmp_path, make_noise_files([*(f"common/{i}.png" for i in range(20)), "rare/1.png"])
    )
    assert [counts[1] for counts in report.class_counts.values()] == [1, 0, 0]
    assert "No test images for 'rare'." in report.warnings

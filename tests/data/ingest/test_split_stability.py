"""Adding images to a dataset leaves the earlier images in their splits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nas_core.data.ingest.stable_splits import (
    ClassMembership,
    get_held_out_fraction,
    select_held_out,
)
from nas_core.schema.reports import SPLITS
from tests.samples import encode_image, make_noise, make_noise_files, make_scene_files
from tests.split_lookup import get_splits


def assert_unmoved(before, after):
    assert set(before.values()) == set(SPLITS)
    assert {file: after[file] for file in before} == before


def make_files(count, pattern="{label}/{index}.png", start=0, make_pixels=make_noise, format="PNG"):
    return {
        pattern.format(label="ab"[index % 2], index=index): encode_image(make_pixels(index), format)
        for index in range(start, start + count)
    }


def test_400_images_keep_their_splits_when_200_are_added(tmp_path):
    before = get_splits(tmp_path, make_files(400))
    assert_unmoved(before, get_splits(tmp_path, make_files(600)))
    assert 40 <= list(before.values()).count("test") <= 80


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_new_median_size_moves_no_image(format, tmp_path):
    files = make_files(80, format=format)
    larger = make_files(90, start=80, make_pixels=lambda seed: make_noise(seed, (20, 16)))
    assert_unmoved(get_splits(tmp_path, files), get_splits(tmp_path, files | larger))


def test_a_new_16_bit_range_moves_no_image(tmp_path):
    files = make_files(80, make_pixels=lambda seed: make_noise(seed)[..., 0] * np.uint16(4))
    brighter = make_files(
        4, start=80, make_pixels=lambda seed: make_noise(seed)[..., 0] * np.uint16(9)
    )
    assert_unmoved(get_splits(tmp_path, files), get_splits(tmp_path, files | brighter))


def test_validation_from_a_given_training_split_is_stable(tmp_path):
    test_files = make_files(6, "test/{label}/{index}.png", start=1000)
    before, after = (
        get_splits(tmp_path, make_files(count, "train/{label}/{index}.png") | test_files)
        for count in (100, 150)
    )
    assert_unmoved(before, after)


def test_segmentation_splits_are_stable(tmp_path):
    assert_unmoved(
        get_splits(tmp_path, make_scene_files(60)), get_splits(tmp_path, make_scene_files(90))
    )


def test_a_declared_group_keeps_its_split_when_it_gains_images(tmp_path):
    names = [f"{'ab'[p % 2]}/p{p}_{visit}.png" for visit in range(5) for p in range(40)]
    before, after = (
        get_splits(tmp_path, make_noise_files(names[:count]), group_pattern="{}_#")
        for count in (80, 200)
    )
    assert_unmoved(before, after)


def select_test(labels, groups, hashes, fraction=0.15):
    membership = ClassMembership(np.arange(len(labels)), labels)
    return select_held_out(np.ones(len(labels), bool), membership, groups, hashes, fraction)


@given(
    st.lists(st.integers(2, 40), min_size=1, max_size=6), st.integers(0, 200), st.integers(0, 99)
)
def test_training_images_enter_test_only_where_half_of_a_class_was_in_it(sizes, added_count, seed):
    rng = np.random.default_rng(seed)
    old_labels = np.repeat(np.arange(len(sizes)), sizes)
    labels = np.concatenate([old_labels, rng.integers(0, len(sizes) + 1, added_count)])
    hashes = rng.random(len(labels))
    old_count = len(old_labels)
    before = select_test(old_labels, np.arange(old_count), hashes[:old_count])
    after = select_test(labels, np.arange(len(labels)), hashes)[:old_count]
    for label, size in enumerate(sizes):
        members = old_labels == label
        assert 1 <= before[members].sum() <= size // 2
        if (hashes[:old_count][members] < 0.15).sum() <= size // 2:
            assert not (after & ~before)[members].any()
            assert (before & ~after)[members].sum() <= 1


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 25)), min_size=1), st.integers(0, 99))
def test_groups_stay_whole_and_every_class_keeps_training_images(images, seed):
    labels, groups = np.array(images).T
    is_held_out = select_test(labels, groups, np.random.default_rng(seed).random(26)[groups], 0.5)
    assert not set(groups[is_held_out]) & set(groups[~is_held_out])
    assert set(labels[~is_held_out]) == set(labels)


def test_an_oversized_group_stays_in_training_whatever_its_hash():
    groups = np.concatenate([np.zeros(40, int), np.arange(1, 61)])
    is_held_out = select_test(np.zeros(100, int), groups, groups / 61)
    assert groups[is_held_out].tolist() == list(range(1, 10))


def test_a_small_dataset_gets_at_least_half_of_its_validation_fraction(tmp_path):
    for start in range(0, 360, 30):
        splits = get_splits(tmp_path, make_files(30, start=start))
        assert list(splits.values()).count("val") >= 3


@given(st.integers(1, 10**5), st.integers(0, 10**6), st.sampled_from(["val", "test"]))
def test_thresholds_never_rise(count, added_count, split):
    assert get_held_out_fraction(split, count + added_count) <= get_held_out_fraction(split, count)

"""The seeded, stratified holdout."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nas_core.data.splits import hold_out


@given(
    st.lists(st.integers(1, 60), min_size=2, max_size=8), st.floats(0.05, 0.5), st.integers(0, 99)
)
def test_held_out_images_are_stratified_and_seeded(counts, fraction, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(counts)), counts))
    is_held_out = hold_out(labels, fraction, seed)
    assert np.array_equal(is_held_out, hold_out(labels, fraction, seed))
    for count, held_out_count in zip(
        counts, np.bincount(labels[is_held_out], minlength=len(counts)), strict=True
    ):
        assert min(1, count - 1) <= held_out_count < count
        assert abs(held_out_count - fraction * count) <= 1


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 25)), min_size=1), st.floats(0.05, 0.5))
def test_held_out_groups_are_whole_and_never_everything(images, fraction):
    labels, groups = np.array(images).T
    is_held_out = hold_out(labels, fraction, 0, groups)
    assert not set(groups[is_held_out]) & set(groups[~is_held_out])
    assert not is_held_out.all()

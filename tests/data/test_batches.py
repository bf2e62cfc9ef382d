"""The stream of shuffled batches, and its prefetching."""

import threading
import tracemalloc
from contextlib import closing
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nas_core.data.batches import SHARDS_PER_WINDOW, StreamPosition, WindowedSampler
from nas_core.data.ingest.pipeline import import_dataset
from nas_core.data.prefetch import prefetch_map
from tests.samples import encode_image, make_noise, write_directory

SIZE = (48, 48)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """Two images per shard, so that an epoch has many windows."""
    root = tmp_path_factory.mktemp("sharded")
    files = {
        f"{index % 2}/{index}.bmp": encode_image(make_noise(index, SIZE), "BMP")
        for index in range(1500)
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nas_core.data.shards.SHARD_BYTES", 2 * 48 * 48 * 3)
        return import_dataset(write_directory(root / "in", files), root / "out")


def read_batches(data, batch_count, start=None, batch_size=8, **options):
    sampler = WindowedSampler(data, data.rows["train"], SIZE, batch_size, seed=0, **options)
    with closing(sampler.iterate_batches(start or StreamPosition())) as stream:
        return list(islice(stream, batch_count))


def test_an_epoch_has_every_image_with_its_label_and_the_next_has_another_order(sharded):
    rows = sharded.rows["train"]
    labels = sharded.rows["labels"][rows]
    expected = {
        i.tobytes(): label for i, label in zip(sharded.read(rows, SIZE), labels, strict=True)
    }
    epochs = [[], []]
    for batch in read_batches(sharded, 330):
        assert len(batch.images) == 8
        if batch.next_position.epoch < 2:
            epochs[batch.next_position.epoch] += zip(
                map(np.ndarray.tobytes, batch.images), batch.labels, strict=True
            )
    assert dict(epochs[0]) == dict(epochs[1]) == expected
    assert epochs[0] != epochs[1]


@given(st.integers(0, 200), st.booleans())
def test_a_stream_resumes_exactly_whether_or_not_the_data_fits_in_memory(
    sharded, stop_index, fits_in_memory
):
    uninterrupted = read_batches(sharded, stop_index + 6)
    resumed = read_batches(
        sharded,
        5,
        uninterrupted[stop_index].next_position,
        max_cache_bytes=10**9 if fits_in_memory else 0,
    )
    assert all(
        np.array_equal(a.images, b.images)
        for a, b in zip(uninterrupted[stop_index + 1 :], resumed, strict=True)
    )


def test_a_device_cache_gets_indices_once_the_set_is_loaded(sharded):
    sampler = WindowedSampler(sharded, sharded.rows["train"], SIZE, 8, seed=0)
    with closing(sampler.iterate_batches(StreamPosition(), device_cache_bytes=1e9)) as stream:
        batches = list(islice(stream, 200))
    assert batches[0].indices is None
    assert len(batches[-1].indices) == 8
    for batch, expected in zip(batches, read_batches(sharded, 200), strict=True):
        indices = slice(None) if batch.indices is None else batch.indices
        assert np.array_equal(batch.images[indices], expected.images)
        assert np.array_equal(batch.labels[indices], expected.labels)


def test_streaming_holds_only_a_few_windows(sharded):
    sampler = WindowedSampler(sharded, sharded.rows["train"], SIZE, 8, seed=0, max_cache_bytes=0)
    image_bytes = 48 * 48 * 3
    window_bytes = 2 * SHARDS_PER_WINDOW * image_bytes
    dataset_bytes = 1050 * image_bytes
    tracemalloc.start()
    with closing(sampler.iterate_batches(StreamPosition())) as stream:
        assert sum(1 for _ in islice(stream, 400)) == 400
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 6 * window_bytes < dataset_bytes / 3


def test_prefetching_is_bounded_and_leaves_no_thread():
    started = []
    thread_count = threading.active_count()
    with closing(prefetch_map(started.append, count(), buffer_size=3)) as stream:
        next(stream)
    assert len(started) <= 4
    assert threading.active_count() == thread_count

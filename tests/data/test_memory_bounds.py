"""Memory grows neither with several bytes per pixel of one image nor with the classes squared."""

import io
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from nas_core.data import decoding, prefetch, strips
from nas_core.data.large_images import PIXEL_BUDGET, PixelBudget
from nas_core.inference.mask_png import encode_mask_png
from nas_core.inference.tasks.segmentation import compute_class_fractions
from nas_core.metrics.tasks.classification import score_labels
from nas_core.metrics.tasks.segmentation import compute_mask_confusion
from nas_core.schema.bundle import ModelMetadata
from nas_core.training.flip_check import flips_preserve_labels
from tests.samples import (
    encode_image,
    import_files,
    make_noise_files,
    make_scene_files,
    read_examples,
)

SIDE = 1500
MASK = np.zeros((SIDE, SIDE), np.uint8)
MASK[: SIDE // 4] = 1
COLOURS = np.zeros((256, 4), np.uint8)
COLOURS[[1, 2]] = [[200, 0, 0, 150], [0, 200, 0, 150]]
MASK_ENCODINGS = {
    "grey": lambda mask: mask,
    "16-bit": lambda mask: mask * np.uint16(100),
    "RGB": lambda mask: COLOURS[mask, :3],
    "RGBA": lambda mask: COLOURS[mask],
}


@contextmanager
def assert_peak_below(byte_count):
    """Trace NumPy's and Python's allocations. Pillow's own images are not traced."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < byte_count
    finally:
        tracemalloc.stop()


@pytest.fixture
def small_strips(monkeypatch):
    monkeypatch.setattr(strips, "STRIP_PIXEL_COUNT", 20_000)
    monkeypatch.setattr("nas_core.data.ingest.parallel._MMAP_THRESHOLD_BYTES", 0)


def make_scenes(encoding, count=12):
    files = make_scene_files(count, (64, 64), "train/images/{}.png", "train/masks/{}.png")
    for name in [name for name in files if "masks" in name]:
        files[name] = encode_image(
            MASK_ENCODINGS[encoding](np.array(Image.open(io.BytesIO(files[name]))))
        )
    return files


@pytest.mark.parametrize("encoding", MASK_ENCODINGS)
def test_importing_a_large_mask_takes_few_bytes_per_pixel(encoding, small_strips, tmp_path):
    files = make_scenes(encoding)
    import_files(tmp_path, files)  # Loads Pillow's plugins, which would be traced.
    files["test/images/large.png"] = encode_image(COLOURS[MASK, :3])
    files["test/masks/large.png"] = encode_image(MASK_ENCODINGS[encoding](MASK))
    with assert_peak_below(3 * MASK.size):
        data = import_files(tmp_path, files)
    assert data.report.class_counts["test"][:1] == [3 * MASK.size // 4]
    assert sum(data.report.class_counts["test"]) == MASK.size


@pytest.mark.parametrize("encoding", MASK_ENCODINGS)
def test_strips_give_the_same_dataset_as_whole_images(encoding, tmp_path, monkeypatch):
    files = make_scenes(encoding)
    expected = import_files(tmp_path, files)
    monkeypatch.setattr(strips, "STRIP_PIXEL_COUNT", 64 * 24)
    actual = import_files(tmp_path, files)
    assert actual.manifest.digest == expected.manifest.digest
    assert read_examples(actual) == read_examples(expected)


def test_scoring_a_mask_takes_less_than_a_byte_per_pixel(small_strips):
    model = ModelMetadata(
        task="segmentation", classes=["a", "b"], deep_range=(0, 1), mask_values=[0, 300]
    )
    with assert_peak_below(MASK.size):
        confusion = compute_mask_confusion(MASK, MASK, 2)
        shares = compute_class_fractions(MASK, model)
        png = encode_mask_png(MASK, model)
    assert confusion.tolist() == [[3 * MASK.size // 4, 0], [0, MASK.size // 4]]
    assert shares == [0.75, 0.25]
    assert np.array_equal(Image.open(io.BytesIO(png)), MASK * np.uint16(300))


def test_a_reservation_waits_until_its_pixels_fit():
    budget = PixelBudget(100)

    def reserve(size):
        with budget.reserve(size):
            return size

    with ThreadPoolExecutor(2) as pool:
        with budget.reserve((8, 8)):
            large = pool.submit(reserve, (20, 20))
            assert pool.submit(reserve, (6, 6)).result() == (6, 6)
            assert not large.done()
        assert large.result() == (20, 20)


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_import_decodes_only_within_the_pixel_budget(task, tmp_path, monkeypatch):
    reserved_counts = []
    convert = decoding._convert_to_rgb

    def record_and_convert(*arguments):
        reserved_counts.append(PIXEL_BUDGET._reserved_count)
        return convert(*arguments)

    monkeypatch.setattr(decoding, "_convert_to_rgb", record_and_convert)
    names = [f"{label}/{index}.png" for label in "ab" for index in range(5)]
    import_files(
        tmp_path, make_noise_files(names) if task == "classification" else make_scene_files(10)
    )
    assert min(reserved_counts) > 0


def test_large_images_are_not_decoded_ahead_of_their_consumer(monkeypatch):
    monkeypatch.setattr(prefetch, "LARGE_IMAGE_PIXEL_COUNT", 100)
    small, large = (encode_image(np.zeros((side, side), np.uint8)) for side in (10, 11))
    files = [("a", small), ("b", large), ("c", large), ("d", b"unreadable"), ("e", small)]
    threads = {}

    def record_thread(name, content):
        threads[name] = threading.current_thread()
        return name

    results = prefetch.map_files(record_thread, files, 4)
    assert [next(results), next(results)] == list(threads) == ["a", "b"]
    assert list(results) == ["c", "d", "e"]
    assert threads["b"] is threads["c"] is threading.current_thread()


def test_scoring_5000_classes_takes_linear_memory():
    truth = np.arange(5000)
    classes = list(map(str, truth))
    with assert_peak_below(10_000_000):
        result = score_labels(truth, truth // 2 * 2, classes, "made")
        assert flips_preserve_labels(truth, truth, truth, len(classes))
    assert (result.accuracy, len(result.confusion)) == (0.5, 5000)

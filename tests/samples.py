"""Small datasets, built as {relative path: bytes} and written as directories or archives."""

import io
import tarfile
import zipfile
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from PIL import Image

from nas_core.core.errors import AmbiguousDatasetError
from nas_core.data.decoding import FULL_16_BIT, decode_pixels
from nas_core.data.ingest.pipeline import import_dataset, inspect_dataset
from nas_core.data.options import ImportOptions

ROOT = Path(__file__).parents[1]
FASHION = ROOT / "examples" / "fashion-mnist.zip"


def encode_image(pixels, format="PNG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def make_noise(seed, size=(12, 12)):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def draw_pattern(kind, rng, size=(16, 16)):
    rows, columns = np.indices(size) + rng.integers(0, 4, (2, 1, 1))
    patterns = {
        "across": rows % 4 < 2,
        "down": columns % 4 < 2,
        "checked": (rows // 2 + columns // 2) % 2 == 0,
        "rising": (rows + columns) % 4 < 2,
        "falling": (rows - columns) % 4 < 2,
    }
    return (patterns[kind][..., None] * 140 + rng.integers(0, 110, (*size, 3))).astype(np.uint8)


def make_shape_files(counts=None, size=(16, 16), prefix="", seed=0):
    rng = np.random.default_rng(seed)
    counts = counts or {"across": 60, "checked": 60, "down": 60}
    return {
        f"{prefix}{kind}/{index}.png": encode_image(draw_pattern(kind, rng, size))
        for kind, count in counts.items()
        for index in range(count)
    }


def draw_scene(rng, size):
    """Return a red and a green box on noise, and its mask, whose top row is void (255)."""
    image = rng.integers(0, 100, (*size, 3)).astype(np.uint8)
    mask = np.zeros(size, np.uint8)
    for label in (1, 2):
        top, left = (rng.integers(0, side // 2) for side in size)
        box = slice(top, top + size[0] // 2), slice(left, left + size[1] // 3)
        image[box] = rng.integers(0, 100, image[box].shape)
        mask[box] = label
        image[(*box, label - 1)] += 150
    mask[0] = 255
    return image, mask


def make_scene_files(count=30, size=(31, 37), image="images/{}.png", mask="masks/{}.png", seed=0):
    rng = np.random.default_rng(seed)
    files = {}
    for index in range(count):
        pixels, labels = draw_scene(rng, size)
        files[image.format(index)] = encode_image(pixels)
        files[mask.format(index)] = encode_image(labels)
    return files


def make_noise_files(names):
    return {name: encode_image(make_noise(seed)) for seed, name in enumerate(names)}


def write_directory(root, files):
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def write_tar(path, files, compression=""):
    with tarfile.open(path, f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def make_photo(seed, size=(24, 24)):
    """Return a low-frequency image, which is robust to resizing and distinct for each seed."""
    coarse = Image.fromarray(make_noise(seed, (6, 6)))
    return np.asarray(coarse.resize(size[::-1], Image.Resampling.BICUBIC))


def inspect_files(tmp_path, files, **options):
    return inspect_dataset(
        write_zip(tmp_path / "data.zip", files), options=ImportOptions(**options)
    )


def import_files(tmp_path, files, **options):
    directory = Path(mkdtemp(dir=tmp_path))
    upload = write_zip(directory / "upload", files)
    return import_dataset(upload, directory / "packed", options=ImportOptions(**options))


def get_question(tmp_path, files, **options):
    """Return the option and the candidates of the dataset's `AmbiguousDatasetError`."""
    with pytest.raises(AmbiguousDatasetError) as raised:
        inspect_files(tmp_path, files, **options)
    question = raised.value.question
    assert all(
        repr(name)[1:-1] in str(raised.value) for name in [question.option, *question.candidates]
    )
    return question.option, question.candidates


def read_examples(data):
    """Return each split's sorted pairs of image bytes and class name or mask bytes."""

    def make_entry(image, target):
        return image.tobytes(), target.tobytes() if target.ndim else data.report.classes[target]

    examples = {}
    for split in ("train", "val"):
        images, targets = data.read_examples(data.rows[split], data.report.stored_size)
        examples[split] = sorted(map(make_entry, images, targets))
    with zipfile.ZipFile(data.directory / "test.zip") as archive:
        test_targets = {name: np.int64(label) for name, label in data.manifest.test_labels.items()}
        for name, mask_name in data.manifest.test_masks.items():
            test_targets[name] = np.asarray(Image.open(archive.open(mask_name)))
        test_images = (decode_pixels(archive.read(name), FULL_16_BIT) for name in test_targets)
        examples["test"] = sorted(map(make_entry, test_images, test_targets.values()))
    return examples

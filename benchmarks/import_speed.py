"""Time dataset import: large JPEGs against plain Pillow, and scaling to ten times the files.

Each measurement runs in a separate process, on files generated from a directory of photos.
"""

import argparse
import io
import json
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Pool
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from nas_core.data.ingest.pipeline import import_dataset

JPEG_SIZE = (1600, 1250)
CROP_SIZE = (32, 32)
CLASS_COUNT = 10
DISTINCT_JPEG_COUNT = 100
ROUND_COUNT = 2


def write_jpegs(photo_paths: list[Path], directory: Path, count: int) -> None:
    """Write large JPEGs that are mosaics of unscaled photos, so their detail is realistic."""
    rng = np.random.default_rng(0)
    width, height = Image.open(photo_paths[0]).size
    contents = []
    for _ in range(DISTINCT_JPEG_COUNT):
        mosaic = Image.new("RGB", JPEG_SIZE)
        for left in range(0, JPEG_SIZE[0], width):
            for top in range(0, JPEG_SIZE[1], height):
                mosaic.paste(Image.open(rng.choice(photo_paths)), (left, top))
        stream = io.BytesIO()
        mosaic.save(stream, "JPEG", quality=90)
        contents.append(stream.getvalue())
    for index in range(count):
        create_image_path(directory, index, "jpg").write_bytes(
            contents[index % DISTINCT_JPEG_COUNT]
        )


def write_crops(photo_paths: list[Path], directory: Path, count: int) -> None:
    """Write `count` small random crops of the photos as PNGs."""
    rng = np.random.default_rng(0)
    images = [Image.open(path).convert("RGB") for path in photo_paths[:200]]
    for index in range(count):
        photo = images[rng.integers(len(images))]
        left, top = rng.integers(np.subtract(photo.size, CROP_SIZE)).tolist()
        crop = photo.crop((left, top, left + CROP_SIZE[0], top + CROP_SIZE[1]))
        crop.save(create_image_path(directory, index, "png"), compress_level=1)


def create_image_path(directory: Path, index: int, extension: str) -> Path:
    """Return the path for the image `index`, and create its class directory."""
    class_directory = directory / str(index % CLASS_COUNT)
    class_directory.mkdir(parents=True, exist_ok=True)
    return class_directory / f"{index}.{extension}"


def measure_import(directory: Path) -> dict[str, float]:
    """Import `directory`, and return the time, peak memory and stored image size."""
    with TemporaryDirectory() as temporary_directory:
        start = time.monotonic()
        height, width = import_dataset(
            directory, Path(temporary_directory, "packed")
        ).report.stored_size
        seconds = time.monotonic() - start
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return {"seconds": seconds, "peak_mb": peak_mb, "width": width, "height": height}


def run_in_subprocess[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Call `function` in a new process, and return its result."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def open_and_resize(path: Path, size: tuple[int, int]) -> None:
    """Decode and resize one image with plain Pillow."""
    Image.open(path).convert("RGB").resize(size, Image.Resampling.BILINEAR)


def compare_with_pillow(photo_paths: list[Path], directory: Path, count: int) -> dict[str, object]:
    """Time the import and Pillow in alternation, because a machine's speed drifts."""
    write_jpegs(photo_paths, directory, count)
    os.sync()  # Otherwise the first measurement would compete with disk writeback.
    files = sorted(directory.glob("*/*"))
    import_runs = []
    pillow_seconds = []
    for _ in range(ROUND_COUNT):
        run = run_in_subprocess(measure_import, directory)
        import_runs.append(run)
        size = (run["width"], run["height"])
        with Pool(2) as pool:
            start = time.monotonic()
            pool.starmap(open_and_resize, [(path, size) for path in files], chunksize=16)
            pillow_seconds.append(time.monotonic() - start)
    return {
        "file_kb": files[0].stat().st_size / 1e3,
        "import": import_runs,
        "pillow_seconds": pillow_seconds,
        "times_as_fast": sum(pillow_seconds) / sum(run["seconds"] for run in import_runs),
    }


def measure_scaling(photo_paths: list[Path], directory: Path, count: int) -> dict[str, object]:
    """Time the import of `count` files and of ten times as many."""
    runs = {}
    for file_count in (count, 10 * count):
        run_in_subprocess(write_crops, photo_paths, directory, file_count)
        runs[str(file_count)] = run_in_subprocess(measure_import, directory)
    small_run, large_run = runs.values()
    return {**runs, "times_as_long": large_run["seconds"] / small_run["seconds"]}


BENCHMARKS = {"jpegs": (compare_with_pillow, 2000), "scaling": (measure_scaling, 10_000)}
"""Each benchmark's function and default file count."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=BENCHMARKS)
    parser.add_argument(
        "photos", type=Path, help="A directory of JPEGs of one size, such as CamVid's."
    )
    parser.add_argument(
        "--files",
        type=int,
        help="Default: 2,000 for jpegs; 10,000 for scaling, which also runs 10 times as many.",
    )
    arguments = parser.parse_args()
    benchmark, default_count = BENCHMARKS[arguments.measure]
    with TemporaryDirectory() as temporary_directory:
        photo_paths = sorted(arguments.photos.glob("*.jpg"))
        print(
            json.dumps(
                benchmark(photo_paths, Path(temporary_directory), arguments.files or default_count)
            )
        )


if __name__ == "__main__":
    main()

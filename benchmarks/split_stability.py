"""Count the images that change their split when a dataset grows and is imported again."""

import random
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.samples import FASHION, encode_image, make_noise, make_photo
from tests.split_lookup import get_splits

Files = dict[str, bytes]


def print_split_changes(title: str, dataset_pairs: list[tuple[Files, Files]]) -> None:
    """Print one table row for pairs of a dataset and its superset."""
    image_count = 0
    changed_splits = []
    with TemporaryDirectory() as temporary_directory:
        for subset, superset in dataset_pairs:
            old_splits = get_splits(Path(temporary_directory), subset)
            new_splits = get_splits(Path(temporary_directory), superset)
            image_count += len(old_splits)
            changed_splits += [
                new_splits[name] for name in old_splits if new_splits[name] != old_splits[name]
            ]
    moved_to_test_count = changed_splits.count("test")
    print(f"| {title} | {image_count:,} | {len(changed_splits)} | {moved_to_test_count} |")


def make_dataset_pairs(files: list[tuple[str, bytes]]) -> list[tuple[Files, Files]]:
    """Partition `files` into datasets of 600 images, and pair each with its first 400."""
    offsets = range(0, len(files) - 599, 600)
    return [
        (dict(files[offset : offset + 400]), dict(files[offset : offset + 600]))
        for offset in offsets
    ]


def make_many_class_files(images_per_class: int) -> Files:
    """Return a dataset of noise images in 100 classes."""
    return {
        f"class_{label}/{index}.png": encode_image(make_noise(100 * label + index))
        for label in range(100)
        for index in range(images_per_class)
    }


def main() -> None:
    photo_files = [
        (f"{'ab'[index % 2]}/{index}.png", encode_image(make_photo(index))) for index in range(600)
    ]
    print_split_changes("400 to 600 unrelated images", make_dataset_pairs(photo_files))
    with zipfile.ZipFile(FASHION) as archive:
        names = [name for name in archive.namelist() if name.startswith("train/")]
        fashion_files = [(name.removeprefix("train/"), archive.read(name)) for name in names]
    random.Random(0).shuffle(fashion_files)
    print_split_changes(
        "400 to 600 of Fashion-MNIST, which has near-duplicates, five times",
        make_dataset_pairs(fashion_files),
    )
    for old_count, new_count in ((3, 5), (5, 10), (10, 15)):
        title = f"100 classes, from {old_count} to {new_count} images each"
        print_split_changes(
            title, [(make_many_class_files(old_count), make_many_class_files(new_count))]
        )


if __name__ == "__main__":
    main()

"""Compare `auto` with a standard network on datasets derived from CIFAR-10 and CamVid.

BY_HAND is the reference script that defines ResNet-18, U-Net and their training loop. Finished
results in OUT are reused.
"""

import argparse
import json
import runpy
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.accuracy import run_and_score

PEOPLE_CLASSES = (9, 10)
CAMVID_VOID_CLASS = 11
IGNORE_INDEX = 255


def write_grayscale_dataset(cifar: Path, camvid: Path, output_directory: Path) -> None:
    """Write a grayscale subset of CIFAR-10."""
    for split, images_per_class in (("train", 1000), ("test", 300)):
        for path, target in _select_class_files(cifar, output_directory, split, images_per_class):
            Image.open(path).convert("L").save(target)


def write_few_shot_dataset(cifar: Path, camvid: Path, output_directory: Path) -> None:
    """Write a subset of CIFAR-10 with 50 training images per class."""
    for split, images_per_class in (("train", 50), ("test", 300)):
        for path, target in _select_class_files(cifar, output_directory, split, images_per_class):
            shutil.copy(path, target)


def write_rare_foreground_dataset(cifar: Path, camvid: Path, output_directory: Path) -> None:
    """Write CamVid with binary masks of people and cyclists, about 1% of the pixels."""
    for split in ("train", "val", "test"):
        shutil.copytree(camvid / split, output_directory / split)
        (output_directory / f"{split}annot").mkdir()
        for path in (camvid / f"{split}annot").iterdir():
            mask = np.asarray(Image.open(path))
            people = np.where(
                mask == CAMVID_VOID_CLASS, IGNORE_INDEX, np.isin(mask, PEOPLE_CLASSES)
            ).astype(np.uint8)
            Image.fromarray(people).save(output_directory / f"{split}annot" / path.name)


def _select_class_files(
    cifar: Path, output_directory: Path, split: str, images_per_class: int
) -> Iterator[tuple[Path, Path]]:
    for directory in (cifar / split).iterdir():
        target = output_directory / split / directory.name
        target.mkdir(parents=True)
        for path in sorted(directory.iterdir())[:images_per_class]:
            yield path, target / path.name


DATASET_WRITERS = {
    "grey": write_grayscale_dataset,
    "few": write_few_shot_dataset,
    "rare_foreground": write_rare_foreground_dataset,
}


def load_split(dataset: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the images of one split, and their labels or masks."""
    mask_directory = dataset / f"{split}annot"
    if mask_directory.exists():
        files = sorted((dataset / split).iterdir())
        labels = [np.asarray(Image.open(mask_directory / f"{path.stem}.png")) for path in files]
    else:
        files = sorted(dataset.glob(f"{split}/*/*"))
        classes = sorted((dataset / split).iterdir())
        labels = [classes.index(path.parent) for path in files]
    images = [np.asarray(Image.open(path).convert("RGB")) for path in files]
    return torch.tensor(np.array(images)), torch.tensor(np.array(labels))


@torch.no_grad()
def score_model(
    model: torch.nn.Module, preprocess, images: torch.Tensor, labels: torch.Tensor
) -> float:
    """Return the accuracy on class labels, or the mean IoU on binary masks."""
    batch_size = 1 if labels.ndim > 1 else 250
    predictions = torch.cat(
        [model(preprocess(batch)).argmax(1) for batch in images.split(batch_size)]
    )
    if labels.ndim == 1:
        return (predictions == labels).float().mean().item()
    is_labelled = labels != IGNORE_INDEX
    ious = []
    for class_index in (0, 1):
        is_predicted = predictions[is_labelled] == class_index
        is_true = labels[is_labelled] == class_index
        ious.append((is_predicted & is_true).sum() / (is_predicted | is_true).sum())
    return float(sum(ious) / 2)


def train_reference_model(reference: dict, dataset: Path, seconds: float) -> float:
    """Train ResNet-18 or U-Net for `seconds`, and return its test score."""
    torch.manual_seed(0)
    images, labels = load_split(dataset, "train")
    if labels.ndim == 1:
        model = reference["resnet18"]()
        batches = reference["cifar_batches"](images, labels, 64)
        optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.9, weight_decay=5e-4, nesterov=True)
        loss = torch.nn.CrossEntropyLoss(label_smoothing=0.2)
    else:
        model = reference["UNet"]([32, 64, 128, 256, 512], 1)
        model.head = torch.nn.Conv2d(32, 2, 1)
        batches = reference["camvid_batches"](images, labels, 4, 256)
        optimizer = torch.optim.Adam(model.parameters(), 1e-3)
        class_fractions = labels.flatten().bincount()[:2] / labels.numel()
        loss = torch.nn.CrossEntropyLoss(
            1 / (1.1 + class_fractions).log(), ignore_index=IGNORE_INDEX
        )
    reference["fit"](model, [optimizer], batches, loss, seconds)
    return score_model(model, reference["floats"], *load_split(dataset, "test"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("by_hand", "cifar", "camvid", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--cuts", nargs="+", choices=DATASET_WRITERS, default=list(DATASET_WRITERS))
    parser.add_argument("--seconds", type=float, default=180)
    arguments = parser.parse_args()
    reference = runpy.run_path(str(arguments.by_hand))
    seconds = arguments.seconds
    for name in arguments.cuts:
        directory = arguments.out / name
        dataset = directory / "data"
        if not dataset.exists():
            DATASET_WRITERS[name](arguments.cifar, arguments.camvid, dataset)
        result_path = directory / f"usual-{seconds:.0f}s.json"
        if not result_path.exists():
            result_path.write_text(json.dumps(train_reference_model(reference, dataset, seconds)))
        row = {"data": name, "usual_test_score": json.loads(result_path.read_text())}
        print(json.dumps(row | run_and_score(dataset, directory, "auto", seconds, 0)), flush=True)


if __name__ == "__main__":
    main()

"""Check that each cell search selects the only operation that can solve a synthetic task.

The network is a 3×3 stem and one Normal cell of one node, so two edges are chosen from six
operations. A random choice includes a given one 31% of the time.

- Spacing: whether two dots, six pixels apart, share a row or a column. Only `dil_conv` has both in
  its receptive field.
- Matching: whether two distant patches have the same color. Only `cweight` has global context.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from nas_core import JobOptions, Watcher, import_dataset, run_job
from nas_core.core.errors import JobStoppedError
from nas_core.data.packed import PackedDataset
from nas_core.schema.events import Event

IMAGE_SIZE = 14
IMAGE_COUNT = 3000
SPACE = {"nodes": 1, "cells": ["normal"], "channels": 16, "stem": "plain"}
STEPS = {"darts": 1000, "oneshot": 1000, "proxyless": 2000}


def draw_spacing(image: np.ndarray, label: int, rng: np.random.Generator) -> None:
    """Draw two dots six pixels apart: in one column if `label` is 1, otherwise in one row."""
    row, column = rng.integers(2, IMAGE_SIZE - 8, 2)
    # The dots are on a random side of a square, so one dot's position does not reveal the label.
    offset = 6 * rng.integers(2)
    for position in (0, 6):
        if label:
            image[row + position, column + offset] = 255
        else:
            image[row + offset, column + position] = 255


def draw_matching(image: np.ndarray, label: int, rng: np.random.Generator) -> None:
    """Draw a patch at each side of the image, in the same color if `label` is 0."""
    channel = rng.integers(2)
    image[5:9, :3, channel] = 255
    image[5:9, -3:, channel ^ label] = 255


TASKS = {"dil_conv": draw_spacing, "cweight": draw_matching}
"""Maps each required operation to the function that draws its task's pattern."""


def make_dataset(
    draw_pattern: Callable[[np.ndarray, int, np.random.Generator], None], root: Path
) -> PackedDataset:
    """Write and import a two-class dataset of noise images that contain the pattern."""
    rng = np.random.default_rng(0)
    for index in range(IMAGE_COUNT):
        image = rng.integers(0, 30, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        draw_pattern(image, index % 2, rng)
        class_directory = root / "images" / str(index % 2)
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(class_directory / f"{index}.png")
    return import_dataset(root / "images", root / "packed")


def run_search(data: PackedDataset, strategy: str, seed: int) -> list[str]:
    """Run a search without final training, and return the operations that it selects."""
    events: list[Event] = []

    def has_search_ended() -> bool:
        return any(getattr(event, "name", "") == "training" for event in events[-3:])

    watcher = Watcher(events.append, wants_stop=has_search_ended)
    options = JobOptions(
        strategy=strategy, space=SPACE, steps=STEPS[strategy], seed=seed, flip=False
    )
    with TemporaryDirectory() as temporary_directory:
        try:
            run_job(
                data, options, Path(temporary_directory, "out"), Path(temporary_directory), watcher
            )
        except JobStoppedError:
            cell_events = [event for event in events if event.kind == "cells"]
            [node] = cell_events[-1].found.genotype["normal"]
    return [edge.operation for edge in node]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    for required_operation, draw_pattern in TASKS.items():
        with TemporaryDirectory() as root:
            data = make_dataset(draw_pattern, Path(root))
            for strategy in STEPS:
                selections = [run_search(data, strategy, seed) for seed in seeds]
                found_count = sum(required_operation in selection for selection in selections)
                task_name = draw_pattern.__name__.removeprefix("draw_")
                row = {
                    "task": task_name,
                    "strategy": strategy,
                    "found": found_count,
                    "picks": selections,
                }
                print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()

"""Rebuilds fashion-mnist.zip from Debian's dataset-fashion-mnist: `make_sample.py DIRECTORY`."""

import gzip
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot".split()  # noqa: SIM905
IMAGES_PER_CLASS = {("train", "train"): 330, ("t10k", "test"): 80}


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    """Return the data of a gzipped IDX file as a flat array."""
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main(source_directory: Path) -> None:
    """Write the archive beside this script."""
    with zipfile.ZipFile(Path(__file__).with_name("fashion-mnist.zip"), "w") as archive:
        for (prefix, split), count in IMAGES_PER_CLASS.items():
            images = read_idx(source_directory / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(
                -1, 28, 28
            )
            labels = read_idx(source_directory / f"{prefix}-labels-idx1-ubyte.gz", 8)
            for label, name in enumerate(CLASSES):
                for index in np.flatnonzero(labels == label)[:count]:
                    png = io.BytesIO()
                    Image.fromarray(images[index]).save(png, "PNG", optimize=True)
                    archive.writestr(zipfile.ZipInfo(f"{split}/{name}/{index}.png"), png.getvalue())


if __name__ == "__main__":
    main(Path(sys.argv[1]))

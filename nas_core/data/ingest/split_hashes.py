"""The hashes that decide an image's split. None depends on the other images of the dataset."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nas_core.data.decoding import FULL_16_BIT, ImageHeader, decode_image
from nas_core.data.ingest.decoded_dataset import DecodedDataset, compute_hash
from nas_core.data.splits import Indices

MAX_PIXEL_HASH_AREA = 256 * 256
_JPEG_SIGNATURE = b"\xff\xd8"


def compute_content_hash(content: bytes, header: ImageHeader, decoded: Image.Image) -> int:
    """Hash one image file. `decoded` is its RGB image, at any size.

    The stored pixels cannot be used: their size and their 16-bit range follow the dataset.
    Small 8-bit images are hashed by their own pixels, so that a PNG file and an array row agree.
    The others are hashed by their bytes, which avoids decoding them at full size.
    """
    height, width = header.size
    is_jpeg = content.startswith(_JPEG_SIGNATURE)
    if is_jpeg or header.is_high_bit_depth or height * width > MAX_PIXEL_HASH_AREA:
        return compute_hash([content])
    if decoded.size != (width, height):
        decoded, _ = decode_image(content, FULL_16_BIT)
    return compute_hash([decoded.tobytes()])


def compute_group_hashes(dataset: DecodedDataset, groups: Indices) -> NDArray[np.float64]:
    """Return, for each image, its group's hash as a uniform number in [0, 1).

    A declared group is hashed by its name, so it keeps its hash when it gains images. Any other
    group takes the hash of one representative member.
    """
    keys = dataset.records["content_hash"].copy()
    for index, example in enumerate(dataset.examples):
        if example.group:
            # A name that is a path must not depend on the directories that wrap the dataset.
            name = example.group.rpartition("/")[2] or example.group
            keys[index] = compute_hash([name.casefold().encode(errors="surrogatepass")])
    representative_keys = np.full(groups.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(representative_keys, groups, keys)
    # The high bits chose the representative. The low bits are uniform for groups of any size.
    hashes: NDArray[np.float64] = (representative_keys[groups] & 0xFFFFFFFF) / 2**32
    return hashes

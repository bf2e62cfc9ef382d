"""Size limits of a dataset. ImageNet, at 1.4 million files and 160 GB, is well within them."""

from nas_core.core.errors import InputError

MAX_FILE_COUNT = 5_000_000
MAX_PATH_LENGTH = 1000
MAX_TOTAL_BYTES = 2 * 10**12
"""Applies separately to the uncompressed files and to the decoded pixels."""
MAX_COMPRESSION_RATIO = 200
COMPRESSION_RATIO_EXEMPT_BYTES = 10**9
"""An archive may decompress to this size whatever its compression ratio."""
MAX_FILE_BYTES = 512 << 20
"""Applies to an image, and to any other file that is read into memory."""
MAX_PIXEL_COUNT = 178_956_970
"""Pillow's decompression bomb limit."""
MAX_CLASS_COUNT = 10_000
MAX_MASK_CLASS_COUNT = 255


def check_file_count(name: str, file_count: int) -> None:
    """Raise `InputError` if the dataset `name` has too many files."""
    if file_count > MAX_FILE_COUNT:
        raise InputError(f"{name} contains more than {MAX_FILE_COUNT:,} files, which is the limit.")


def check_total_bytes(name: str, byte_count: int, compressed_bytes: int | None = None) -> None:
    """Raise `InputError` if `byte_count`, or its ratio to `compressed_bytes`, is too large."""
    if byte_count > MAX_TOTAL_BYTES:
        raise InputError(f"{name} exceeds {MAX_TOTAL_BYTES / 1e12:g} TB, which is the limit.")
    if compressed_bytes is None:
        return
    if byte_count > max(COMPRESSION_RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise InputError(
            f"{name} decompresses to more than {MAX_COMPRESSION_RATIO} times its size, which is "
            "the limit. If that is expected, archive it without compression."
        )


def check_class_count(name: str, class_count: int, max_class_count: int) -> None:
    """Raise `InputError` if the dataset `name` has more than `max_class_count` classes."""
    if class_count > max_class_count:
        raise InputError(
            f"{name} has {class_count:,} classes, and the limit is {max_class_count:,}."
        )

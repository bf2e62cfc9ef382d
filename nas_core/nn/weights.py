"""Reads and writes named tensors as safetensors files."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write tensors from any device. A full disk raises `OSError`."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # Not `save_file`, which reports a full disk with its own exception type.
    path.write_bytes(save(cpu_tensors))


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read all tensors onto the CPU."""
    return load_file(path)

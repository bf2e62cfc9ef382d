"""Serializes JSON values that contain tensors. Unlike unpickling, reading them runs no code."""

import json
from typing import Any

import safetensors.torch
import torch
from torch import Tensor


def serialize_with_tensors(value: Any) -> bytes:
    """Return `value` as a safetensors file, whose tensor "json" refers to the others by name."""
    tensors: dict[str, Tensor] = {}

    def replace_with_reference(tensor: Tensor) -> dict[str, str]:
        name = str(len(tensors))
        tensors[name] = tensor.detach().cpu().contiguous()
        return {"$tensor": name}

    json_tensor = bytes_to_tensor(json.dumps(value, default=replace_with_reference).encode())
    return safetensors.torch.save(tensors | {"json": json_tensor})


def deserialize_with_tensors(content: bytes) -> Any:
    """Invert `serialize_with_tensors`. All tensors are on the CPU."""
    tensors = safetensors.torch.load(content)
    return json.loads(
        tensors["json"].numpy().tobytes(),
        object_hook=lambda item: tensors[item["$tensor"]] if "$tensor" in item else item,
    )


def bytes_to_tensor(content: bytes) -> Tensor:
    """Copy `content` into a one-dimensional uint8 tensor."""
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)

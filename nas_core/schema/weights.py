"""Describes a file of pretrained weights without loading it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ChannelValues = tuple[float, float, float]


@dataclass(frozen=True)
class PretrainedWeights:
    """A safetensors file, and the input normalization that it was trained with."""

    path: Path
    mean: ChannelValues
    """Of RGB values from 0 to 1."""
    std: ChannelValues
    get_saved_name: Callable[[str, str], str | None]
    """Maps a node id and a tensor name to the name in the file, or to None for a new layer."""

"""The types with which an operation declares how it treats channels."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

AxisRole = Literal["output", "input", "hidden_output", "hidden_input"]
"""What a tensor axis indexes.

An `output` axis has one slice per output channel. An `input` axis has one slice per input channel,
and the operation sums over it. The `hidden_` roles are the same for units inside the operation
whose count depends on its channel count.
"""


class TensorAxis(NamedTuple):
    """One axis of the tensor that is named `tensor` in the `state_dict` of the node's module."""

    tensor: str
    axis: int
    role: AxisRole


@dataclass(frozen=True)
class ChannelRule:
    """How an operation maps input channels to output channels, and which axes index them."""

    mapping: Literal["new", "identity", "concat"]
    """`new`: it produces its own channels. `identity`: output channel i corresponds to channel i
    of every input. `concat`: the output has the channels of all inputs, in order."""
    axes: tuple[TensorAxis, ...] = ()
    fixed_inputs: bool = False
    """Whether the input's channels must stay exactly as they are."""
    fixed_outputs: bool = False
    """Whether the output's channels must stay exactly as they are."""


FIXED_CHANNELS = ChannelRule("new", fixed_inputs=True, fixed_outputs=True)
"""Correct for any operation, because it allows no change."""


def make_output_axes(*tensors: str) -> tuple[TensorAxis, ...]:
    """Declare that axis 0 of each of `tensors` indexes the output channels."""
    return tuple(TensorAxis(tensor, 0, "output") for tensor in tensors)

"""The operations of a blueprint's nodes, with their shapes, costs and channel rules.

A new operation is a dataclass in the `Operation` union. mypy then reports the two `match`
statements that lack it: the torch form in `nn.layers` and the ONNX form in `export`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

from nas_core.core.errors import InputError
from nas_core.networks.channel_rules import (
    FIXED_CHANNELS,
    ChannelRule,
    TensorAxis,
    make_output_axes,
)

MAX_IMAGE_SIDE = 4096
MAX_INPUT_COUNT = 64


class Shape(NamedTuple):
    """The shape of one image's feature map."""

    channels: int
    height: int
    width: int


def _apply_stride(shape: Shape, stride: int) -> Shape:
    if stride not in (1, 2):
        raise InputError(f"stride must be 1 or 2, got {stride}")
    return Shape(shape.channels, math.ceil(shape.height / stride), math.ceil(shape.width / stride))


def _check_range(name: str, value: int, minimum: int, maximum: int) -> None:
    if not minimum <= value <= maximum:
        raise InputError(f"{name} must be from {minimum} to {maximum}, got {value}")


def _check_positive(name: str, value: int) -> None:
    if value < 1:
        raise InputError(f"{name} must be at least 1, got {value}")


def _check_fraction(name: str, value: float) -> None:
    if not 0 < value <= 1:
        raise InputError(f"{name} must be in (0, 1], got {value}")


def _check_groups(groups: int, channels: int) -> None:
    if groups < 1 or channels % groups:
        raise InputError(f"groups must be a positive divisor of {channels} channels, got {groups}")


def _check_equal_shapes(shapes: Sequence[tuple[int, ...]], description: str) -> None:
    if len(set(shapes)) != 1:
        received = [tuple(shape) for shape in shapes]
        raise InputError(f"inputs must have the same {description}, got {received!r:.200}")


@dataclass(frozen=True)
class BaseOperation:
    """By default, an operation has one input, preserves its shape and has no cost."""

    arity: ClassVar[range] = range(1, 2)
    """The allowed numbers of inputs."""
    is_head: ClassVar[bool] = False
    """Whether it is the network's output. Exactly the last node is."""

    @property
    def is_shareable(self) -> bool:
        """Whether `Draft` deduplicates equal nodes of this operation that have the same inputs."""
        return False

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        """Return the output's shape. Raise `InputError` for an invalid field or input."""
        return inputs[0]

    def count_parameters(self, inputs: Sequence[Shape]) -> int:
        """Return the number of parameters, trainable or not."""
        return 0

    def count_multiply_adds(self, inputs: Sequence[Shape]) -> int:
        """Return the number of multiply-adds in the forward pass of one image."""
        return 0

    def get_channel_rule(self, inputs: Sequence[Shape]) -> ChannelRule:
        """Return how channels pass through the operation. By default they cannot be resized."""
        return FIXED_CHANNELS

    def with_channels(self, channels: int) -> Self:
        """Return the operation for `channels` output channels, where its rule allows a change."""
        return self


@dataclass(frozen=True)
class ChannelwiseOperation(BaseOperation):
    """An operation that treats each channel separately and has no per-channel tensors."""

    def get_channel_rule(self, inputs: Sequence[Shape]) -> ChannelRule:
        return ChannelRule("identity")


@dataclass(frozen=True)
class Image(BaseOperation):
    """The input: RGB pixels from 0 to 255, normalized by the training set's statistics.

    A classifier's images are resized to `height` and `width`. A segmenter's are resized by
    `scale`, and `height` and `width` are those of its training crops.
    """

    height: int
    width: int
    scale: float | None = None
    both_ways: bool = False
    """Horizontal-flip test-time augmentation (TTA): the logits of both views are averaged."""
    kind: Literal["image"] = "image"
    arity: ClassVar[range] = range(1)

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        if max(self.height, self.width) > MAX_IMAGE_SIDE:
            raise InputError(
                f"height and width must be at most {MAX_IMAGE_SIDE} pixels, "
                f"got {self.height}×{self.width}"
            )
        if self.scale is not None:
            _check_fraction("scale", self.scale)
        return Shape(3, self.height, self.width)


@dataclass(frozen=True)
class Whiten(BaseOperation):
    """Frozen filters that decorrelate the image's patches, each with both signs, then ReLU."""

    kernel: int
    stride: int
    directions: int = 16
    """The maximum number of principal components, which are kept in order of variance."""
    kind: Literal["whiten"] = "whiten"

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        _check_range("kernel", self.kernel, 1, 8)
        _check_range("stride", self.stride, 1, self.kernel)
        _check_positive("directions", self.directions)
        channels, *sides = inputs[0]
        height, width = ((side - self.kernel) // self.stride + 1 for side in sides)
        return Shape(2 * min(channels * self.kernel**2, self.directions), height, width)

    def count_parameters(self, inputs: Sequence[Shape]) -> int:
        return self.infer_shape(inputs).channels * inputs[0].channels * self.kernel**2

    def count_multiply_adds(self, inputs: Sequence[Shape]) -> int:
        _, height, width = self.infer_shape(inputs)
        return self.count_parameters(inputs) * height * width


@dataclass(frozen=True)
class ConvBnRelu(BaseOperation):
    """3×3 convolution, batch norm and ReLU. `pool` adds 2×2 max pooling before the norm."""

    channels: int
    pool: bool = False
    stride: int = 1
    kind: Literal["unit"] = "unit"

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        _, height, width = _apply_stride(inputs[0], self.stride)
        divisor = 2 if self.pool else 1
        return Shape(self.channels, height // divisor, width // divisor)

    def count_parameters(self, inputs: Sequence[Shape]) -> int:
        return self.channels * (9 * inputs[0].channels + 2)

    def count_multiply_adds(self, inputs: Sequence[Shape]) -> int:
        input_channels, height, width = _apply_stride(inputs[0], self.stride)
        return 9 * input_channels * self.channels * height * width

    def get_channel_rule(self, inputs: Sequence[Shape]) -> ChannelRule:
        output_axes = make_output_axes(
            "conv.weight", "norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"
        )
        return ChannelRule("new", (*output_axes, TensorAxis("conv.weight", 1, "input")))

    def with_channels(self, channels: int) -> Self:
        return replace(self, channels=channels)


@dataclass(frozen=True)
class MaxPool(ChannelwiseOperation):
    """2×2 max pooling that drops the last row or column of an odd side."""

    kind: Literal["max_pool"] = "max_pool"

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        channels, height, width = inputs[0]
        return Shape(channels, height // 2, width // 2)


@dataclass(frozen=True)
class DropBlock(ChannelwiseOperation):
    """In training, zeroes squares of side `size`, leaving about the fraction `keep` of a map."""

    size: int
    keep: float
    kind: Literal["drop_block"] = "drop_block"

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        _check_positive("size", self.size)
        _check_fraction("keep", self.keep)
        return inputs[0]


@dataclass(frozen=True)
class Add(ChannelwiseOperation):
    """An elementwise sum. If `gated`, x + s·y with a learned scalar s that is initially zero."""

    gated: bool = False
    kind: Literal["add"] = "add"
    arity: ClassVar[range] = range(2, MAX_INPUT_COUNT + 1)

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        _check_equal_shapes(inputs, "shape")
        if self.gated and len(inputs) != 2:
            raise InputError(f"a gated addition must have 2 inputs, got {len(inputs)}")
        return inputs[0]

    def count_parameters(self, inputs: Sequence[Shape]) -> int:
        return 1 if self.gated else 0


@dataclass(frozen=True)
class Concat(BaseOperation):
    """Concatenation along the channel axis."""

    kind: Literal["concat"] = "concat"
    arity: ClassVar[range] = range(2, MAX_INPUT_COUNT + 1)

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        _check_equal_shapes([shape[1:] for shape in inputs], "height and width")
        return inputs[0]._replace(channels=sum(shape.channels for shape in inputs))

    def get_channel_rule(self, inputs: Sequence[Shape]) -> ChannelRule:
        return ChannelRule("concat")


@dataclass(frozen=True)
class GlobalPool(ChannelwiseOperation):
    """Pools each channel to a single value."""

    reduce: Literal["average", "max"]
    kind: Literal["global_pool"] = "global_pool"

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        return Shape(inputs[0].channels, 1, 1)


@dataclass(frozen=True)
class Linear(BaseOperation):
    """The head: one logit per class, for the image or, if `per_pixel`, for every pixel."""

    classes: int
    per_pixel: bool = False
    kind: Literal["linear"] = "linear"
    is_head: ClassVar[bool] = True

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        _, height, width = inputs[0]
        if not self.per_pixel and (height, width) != (1, 1):
            raise InputError(f"its input must be 1×1, from a global pool, got {height}×{width}")
        return Shape(self.classes, height, width)

    def count_parameters(self, inputs: Sequence[Shape]) -> int:
        return self.classes * (inputs[0].channels + 1)

    def count_multiply_adds(self, inputs: Sequence[Shape]) -> int:
        return self.classes * math.prod(inputs[0])

    def get_channel_rule(self, inputs: Sequence[Shape]) -> ChannelRule:
        axes = (*make_output_axes("weight", "bias"), TensorAxis("weight", 1, "input"))
        return ChannelRule("new", axes, fixed_outputs=True)


@dataclass(frozen=True)
class Conv(BaseOperation):
    """A convolution with "same" padding and no bias. If `transposed`, it upsamples by `stride`."""

    channels: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    transposed: bool = False
    kind: Literal["conv"] = "conv"

    @property
    def padding(self) -> int:
        """The padding on each side."""
        return self.dilation * (self.kernel // 2)

    @property
    def reads_even_pixels(self) -> bool:
        """Whether the output depends only on the input's even rows and columns."""
        return self.stride == 2 and not self.transposed and (self.kernel == 1 or self.dilation == 2)

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        input_channels, height, width = inputs[0]
        if self.kernel not in range(1, 16, 2):
            raise InputError(f"kernel must be an odd number from 1 to 15, got {self.kernel}")
        _check_range("dilation", self.dilation, 1, 32)
        _check_groups(self.groups, input_channels)
        _check_groups(self.groups, self.channels)
        downsampled = _apply_stride(inputs[0], self.stride)
        if self.transposed:
            return Shape(self.channels, height * self.stride, width * self.stride)
        return Shape(self.channels, downsampled.height, downsampled.width)

    def count_parameters(self, inputs: Sequence[Shape]) -> int:
        return self.channels * inputs[0].channels // self.groups * self.kernel**2

    def count_multiply_adds(self, inputs: Sequence[Shape]) -> int:
        _, height, width = inputs[0] if self.transposed else self.infer_shape(inputs)
        return self.count_parameters(inputs) * height * width

    def get_channel_rule(self, inputs: Sequence[Shape]) -> ChannelRule:
        if self.groups == 1:
            output_axis, input_axis = (1, 0) if self.transposed else (0, 1)
            axes = (
                TensorAxis("conv.weight", output_axis, "output"),
                TensorAxis("conv.weight", input_axis, "input"),
            )
            return ChannelRule("new", axes)
        if self.groups == self.channels == inputs[0].channels:  # Depthwise.
            return ChannelRule("identity", make_output_axes("conv.weight"))
        return FIXED_CHANNELS  # A change would move channels between its groups.

    def with_channels(self, channels: int) -> Self:
        return replace(self, channels=channels, groups=1 if self.groups == 1 else channels)


@dataclass(frozen=True)
class Norm(BaseOperation):
    """Batch norm, or group norm if it has `groups`."""

    affine: bool = True
    groups: int | None = None
    kind: Literal["norm"] = "norm"

    @property
    def is_shareable(self) -> bool:
        return not self.affine and self.groups is None

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        if self.groups is not None:
            _check_groups(self.groups, inputs[0].channels)
        return inputs[0]

    def count_parameters(self, inputs: Sequence[Shape]) -> int:
        return 2 * inputs[0].channels if self.affine else 0

    def get_channel_rule(self, inputs: Sequence[Shape]) -> ChannelRule:
        if self.groups is not None:
            return FIXED_CHANNELS  # A change would alter the statistics of a whole group.
        parameters = ("weight", "bias") if self.affine else ()
        return ChannelRule("identity", make_output_axes(*parameters, "running_mean", "running_var"))


@dataclass(frozen=True)
class Relu(ChannelwiseOperation):
    """The ReLU activation."""

    kind: Literal["relu"] = "relu"
    is_shareable: ClassVar[bool] = True


@dataclass(frozen=True)
class Pool(ChannelwiseOperation):
    """Pooling with the output size of a convolution of the same stride. Padding is not counted."""

    reduce: Literal["average", "max"]
    kernel: int
    stride: int
    kind: Literal["pool"] = "pool"
    is_shareable: ClassVar[bool] = True

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        if (self.kernel, self.stride) not in [(2, 2), (3, 1), (3, 2)]:
            raise InputError(
                "(kernel, stride) must be (2, 2), (3, 1) or (3, 2), "
                f"got ({self.kernel}, {self.stride})"
            )
        return _apply_stride(inputs[0], self.stride)


@dataclass(frozen=True)
class SqueezeExcite(BaseOperation):
    """Squeeze-and-excitation: scales each channel by a gate computed from all channels' means."""

    kind: Literal["excite"] = "excite"

    @staticmethod
    def count_hidden_units(channels: int) -> int:
        """Return the width of the bottleneck between its two linear layers."""
        return max(1, channels // 16)

    def count_parameters(self, inputs: Sequence[Shape]) -> int:
        channels = inputs[0].channels
        return (2 * channels + 1) * self.count_hidden_units(channels) + channels

    def count_multiply_adds(self, inputs: Sequence[Shape]) -> int:
        return 2 * inputs[0].channels * self.count_hidden_units(inputs[0].channels)

    def get_channel_rule(self, inputs: Sequence[Shape]) -> ChannelRule:
        axes = (
            TensorAxis("squeeze.weight", 1, "input"),
            TensorAxis("squeeze.weight", 0, "hidden_output"),
            TensorAxis("squeeze.bias", 0, "hidden_output"),
            TensorAxis("expand.weight", 1, "hidden_input"),
            *make_output_axes("expand.weight", "expand.bias"),
        )
        return ChannelRule("identity", axes)


@dataclass(frozen=True)
class Shuffle(BaseOperation):
    """Channel shuffle: interleaves the channels of `groups` groups."""

    groups: int
    kind: Literal["shuffle"] = "shuffle"

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        _check_groups(self.groups, inputs[0].channels)
        return inputs[0]


@dataclass(frozen=True)
class Shift(ChannelwiseOperation):
    """Shifts the feature map one pixel up and left, and pads it with zeros."""

    kind: Literal["shift"] = "shift"
    is_shareable: ClassVar[bool] = True


@dataclass(frozen=True)
class Upsample(ChannelwiseOperation):
    """Nearest-neighbour upsampling by a factor of 2."""

    kind: Literal["enlarge"] = "enlarge"
    is_shareable: ClassVar[bool] = True

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        channels, height, width = inputs[0]
        return Shape(channels, 2 * height, 2 * width)


@dataclass(frozen=True)
class ChannelSlice(BaseOperation):
    """Selects the channels from `start` up to, but not including, `stop`."""

    start: int
    stop: int
    kind: Literal["channels"] = "channels"
    is_shareable: ClassVar[bool] = True

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        _check_range("stop", self.stop, 1, inputs[0].channels)
        _check_range("start", self.start, 0, self.stop - 1)
        return inputs[0]._replace(channels=self.stop - self.start)


@dataclass(frozen=True)
class Zero(BaseOperation):
    """All zeros: a supernet's absent edge."""

    stride: int = 1
    kind: Literal["zero"] = "zero"
    is_shareable: ClassVar[bool] = True

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        return _apply_stride(inputs[0], self.stride)


@dataclass(frozen=True)
class DropPath(ChannelwiseOperation):
    """In training, zeroes the feature maps of whole images at the recipe's `drop_path` rate."""

    kind: Literal["drop_path"] = "drop_path"


@dataclass(frozen=True)
class Mixed(BaseOperation):
    """A weighted sum with one input per choice. Nodes of one group share the mixing weights."""

    choices: tuple[str, ...]
    kind: Literal["mixed"] = "mixed"
    arity: ClassVar[range] = range(1, MAX_INPUT_COUNT + 1)

    def infer_shape(self, inputs: Sequence[Shape]) -> Shape:
        if len(inputs) != len(self.choices):
            raise InputError(
                f"it must have one input for each of {len(self.choices)} choices, got {len(inputs)}"
            )
        _check_equal_shapes(inputs, "shape")
        return inputs[0]


Operation = (
    Image
    | Whiten
    | ConvBnRelu
    | MaxPool
    | DropBlock
    | Add
    | Concat
    | GlobalPool
    | Linear
    | Conv
    | Norm
    | Relu
    | Pool
    | SqueezeExcite
    | Shuffle
    | Shift
    | Upsample
    | ChannelSlice
    | Zero
    | DropPath
    | Mixed
)

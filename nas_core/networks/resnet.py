"""Converts a timm or torchvision ResNet to a blueprint, with node ids from its tensor names."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from nas_core.core.errors import InputError
from nas_core.networks import operations as ops
from nas_core.networks.blueprint import Blueprint, Node
from nas_core.networks.tasks import TaskName

STAGE_COUNT = 4
DECODER_CHANNELS = (16, 32, 48, 64, 96)
"""By feature level, from the full resolution down."""
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_TENSOR_NAME = re.compile(r"(layer[1-4]\.\d+\.)?(conv[123]|bn[123]|downsample\.[01])\.\w+|fc\.\w+")


@dataclass(frozen=True)
class ResNet:
    """The tensor shapes of a saved ResNet, which fully determine its architecture."""

    shapes: Mapping[str, Sequence[int]]

    def __post_init__(self) -> None:
        unknown_names = [name for name in self.shapes if not _TENSOR_NAME.fullmatch(name)]
        if unknown_names:
            problem = f"a tensor named {unknown_names[0]!r:.60}"
        elif tuple(self.shapes.get("conv1.weight", ()))[1:] != (3, 7, 7):
            problem = "no 7×7 conv1"
        else:
            return
        raise InputError(
            f"pretrained must be a plain ResNet as timm or torchvision saves it, such as "
            f"timm/resnet18.a1_in1k. This model has {problem}."
        )

    def build_blueprint(
        self, task: TaskName, image: ops.Image, class_count: int, stage_count: int
    ) -> Blueprint:
        """Return the first `stage_count` stages, followed by a new head for `task`."""
        builder = _ResNetBuilder(self.shapes, image)
        feature_ids = ["image", builder.add_stem()]
        builder.add_node("pool", ops.Pool("max", 3, 2))
        feature_ids += [builder.add_stage(stage) for stage in range(1, stage_count + 1)]
        _HEAD_BUILDERS[task](builder, feature_ids, class_count)
        return Blueprint(tuple(builder.nodes))


def get_saved_name(node_id: str, tensor_name: str) -> str | None:
    """Return the file's name for a node's tensor, or None if the node is in the new head."""
    submodule, _, attribute = tensor_name.rpartition(".")
    module_name = node_id.replace("-", ".")
    if submodule == "norm":
        module_name = module_name.replace("conv", "bn")
    saved_name = f"{module_name}.{attribute}"
    return saved_name if saved_name.startswith(("conv1.", "bn1.", "layer")) else None


class _ResNetBuilder:
    """Appends nodes in order. Each method returns the id of its output node."""

    def __init__(self, shapes: Mapping[str, Sequence[int]], image: ops.Image) -> None:
        self._shapes = shapes
        self.nodes = [Node("image", image)]

    def add_node(self, name: str, operation: ops.Operation, *inputs: str) -> str:
        node_id = name.replace(".", "-")
        group = node_id if isinstance(operation, ops.ConvBnRelu) else None
        self.nodes.append(Node(node_id, operation, inputs or (self.nodes[-1].id,), group))
        return node_id

    def add_stem(self) -> str:
        self._add_conv_bn("conv1", "bn1", 2, "image")
        return self.add_node("relu1", ops.Relu())

    def add_stage(self, stage: int) -> str:
        block = 0
        while block == 0 or f"layer{stage}.{block}.conv1.weight" in self._shapes:
            stride = 2 if stage > 1 and block == 0 else 1
            self._add_block(f"layer{stage}.{block}", stride)
            block += 1
        return self.nodes[-1].id

    def _add_block(self, name: str, stride: int) -> None:
        """The first 3×3 convolution has the stride. It forms a `ConvBnRelu` with its norm."""
        shortcut = x = self.nodes[-1].id
        is_bottleneck = f"{name}.conv3.weight" in self._shapes
        if is_bottleneck:
            self._add_conv_bn(f"{name}.conv1", f"{name}.bn1", 1, x)
            x = self.add_node(f"{name}.relu1", ops.Relu())
        strided_index = 2 if is_bottleneck else 1
        last_index = strided_index + 1
        channels = self._get_weight_shape(f"{name}.conv{strided_index}")[0]
        x = self.add_node(f"{name}.conv{strided_index}", ops.ConvBnRelu(channels, stride=stride), x)
        x = self._add_conv_bn(f"{name}.conv{last_index}", f"{name}.bn{last_index}", 1, x)
        if f"{name}.downsample.0.weight" in self._shapes:
            shortcut = self._add_conv_bn(
                f"{name}.downsample.0", f"{name}.downsample.1", stride, shortcut
            )
        self.add_node(f"{name}.sum", ops.Add(), x, shortcut)
        self.add_node(f"{name}.relu", ops.Relu())

    def _add_conv_bn(self, conv_name: str, norm_name: str, stride: int, input_id: str) -> str:
        channels, _, kernel_size, _ = self._get_weight_shape(conv_name)
        self.add_node(conv_name, ops.Conv(channels, kernel_size, stride), input_id)
        return self.add_node(norm_name, ops.Norm())

    def _get_weight_shape(self, name: str) -> Sequence[int]:
        shape = self._shapes.get(f"{name}.weight", ())
        if len(shape) != 4:
            raise InputError(f"The pretrained ResNet is incomplete: it has no {name}.")
        return shape


def _add_classifier_head(builder: _ResNetBuilder, feature_ids: list[str], class_count: int) -> None:
    builder.add_node("features", ops.GlobalPool("average"))
    builder.add_node("head", ops.Linear(class_count, per_pixel=False))


def _add_unet_decoder(builder: _ResNetBuilder, feature_ids: list[str], class_count: int) -> None:
    builder.add_node("narrowed", ops.ConvBnRelu(DECODER_CHANNELS[len(feature_ids) - 2]))
    for level in reversed(range(len(feature_ids) - 1)):
        upsampled = builder.add_node(f"enlarged{level}", ops.Upsample())
        builder.add_node(f"joined{level}", ops.Concat(), upsampled, feature_ids[level])
        builder.add_node(f"up{level}", ops.ConvBnRelu(DECODER_CHANNELS[level]))
    builder.add_node("head", ops.Linear(class_count, per_pixel=True))


_HEAD_BUILDERS: dict[TaskName, Callable[[_ResNetBuilder, list[str], int], None]] = {
    "classification": _add_classifier_head,
    "segmentation": _add_unet_decoder,
}

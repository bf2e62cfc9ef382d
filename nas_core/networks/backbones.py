"""The network families that `baseline` trains and that evolution starts from.

They are shallow and wide, with full 3×3 convolutions: the design that learns most per second on
short schedules. Each has a `lean` variant, which is faster at the same width.
"""

from nas_core.networks.blueprint import Blueprint
from nas_core.networks.draft import Draft
from nas_core.networks.operations import (
    Add,
    Concat,
    ConvBnRelu,
    DropBlock,
    Image,
    Upsample,
    Whiten,
)
from nas_core.networks.tasks import NETWORK_TASKS

_STAGE_WIDTH_MULTIPLIERS = (1, 3, 5, 7)
_LEVEL_WIDTH_MULTIPLIERS = (1, 2, 3, 4, 6, 8)
_MAX_FINAL_MAP_SIDE = 5


def build_whitened_convnet(
    size: tuple[int, int],
    classes: int,
    width: float,
    deep: bool = False,
    drop_block: bool = False,
    lean: bool = False,
) -> Blueprint:
    """Build a classifier with a whitening stem, whose first stage has about `width` channels.

    `deep` adds a third convolution and a residual connection to every stage. `lean` narrows the
    stem and the first stage, whose feature maps are the largest, to as few as 16 channels. The
    stem then omits the components of least variance, which are fine colour detail.
    """
    draft = Draft(Image(*size))
    mean_side = (size[0] * size[1]) ** 0.5
    stride = _choose_stem_stride(mean_side)
    stem = Whiten(max(2, stride), stride, directions=8 if lean and stride < 4 else 16)
    map_size = draft.shape(draft.add(stem))[1:]
    for stage, multiplier in enumerate(_STAGE_WIDTH_MULTIPLIERS):
        if stage > 1 and max(map_size) <= _MAX_FINAL_MAP_SIDE:
            break
        if drop_block and stage > 0 and min(map_size) >= 6:
            draft.add(DropBlock(size=min(map_size) // 3, keep=0.9))
        channels = round_channels(width * multiplier)
        if lean and stage == 0 and width > 8:
            channels = round_channels(max(16, 0.75 * width))
        first = draft.add(ConvBnRelu(channels, pool=min(map_size) >= 4), group=f"stage{stage}a")
        draft.add(ConvBnRelu(channels), group=f"stage{stage}b")
        if deep:
            third = draft.add(ConvBnRelu(channels), group=f"stage{stage}c")
            draft.add(Add(), first, third)
        map_size = draft.shape(first)[1:]
    task = NETWORK_TASKS["classification"]
    draft.chain(draft.last, *task.make_pooling("max"), task.make_head(classes))
    return draft.finish()


def _choose_stem_stride(image_side: float) -> int:
    if image_side < 48:
        return 1
    return 2 if image_side < 128 else 4


def build_u_net(
    image: Image, classes: int, width: float, downsample_count: int, lean: bool = False
) -> Blueprint:
    """Build a U-Net with two convolutions per level in the encoder and in the decoder.

    The crop's sides must be multiples of 2 ** `downsample_count`. `lean` takes a third of the
    compute: its decoder has one convolution per level, before the upsampling, and adds the skip
    connections instead of concatenating them.
    """
    draft = Draft(image)
    multipliers = _LEVEL_WIDTH_MULTIPLIERS[: downsample_count + 1]
    widths = [round_channels(width * multiplier) for multiplier in multipliers]
    skip_ids = []
    for level, channels in enumerate(widths):
        draft.add(ConvBnRelu(channels, stride=2 if level > 0 else 1), group=f"down{level}a")
        if level > 0 or not lean:
            draft.add(ConvBnRelu(channels), group=f"down{level}b")
        skip_ids.append(draft.last)
    for level in reversed(range(downsample_count)):
        if lean:
            draft.add(ConvBnRelu(widths[level]), group=f"up{level}a")
            draft.add(Add(), draft.add(Upsample()), skip_ids[level])
            continue
        draft.add(Concat(), draft.add(Upsample()), skip_ids[level])
        draft.add(ConvBnRelu(widths[level]), group=f"up{level}a")
        if level > 0:  # At full resolution, a second convolution is not worth its cost.
            draft.add(ConvBnRelu(widths[level]), group=f"up{level}b")
    draft.add(NETWORK_TASKS["segmentation"].make_head(classes))
    return draft.finish()


def round_channels(channels: float) -> int:
    """Round to a multiple of 16, the SIMD width, or of 4 for very narrow layers."""
    multiple = 16 if channels > 12 else 4
    return max(1, round(channels / multiple)) * multiple

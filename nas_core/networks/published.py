"""Networks from the literature, by name."""

import re
from collections.abc import Callable
from functools import partial

from nas_core.networks.blueprint import Blueprint
from nas_core.networks.cells import Choice, Genotype, Layout, build_cell_network, make_cell_sequence
from nas_core.networks.draft import Draft
from nas_core.networks.operations import (
    Add,
    Concat,
    ConvBnRelu,
    DropBlock,
    GlobalPool,
    Image,
    Linear,
    MaxPool,
)

CIFAR100_CLASS_COUNT = 100
"""With at least this many classes, EENA's settings for CIFAR-100 replace those for CIFAR-10."""


def build_eena_root(size: tuple[int, int], classes: int) -> Blueprint:
    """Build the initial network of the EENA paper's evolution. Its three blocks mutate together."""
    return _build_eena_network(
        size, classes, lambda draft: draft.add(ConvBnRelu(128), group="block")
    )


def build_eena(size: tuple[int, int], classes: int) -> Blueprint:
    """Build the best network of the EENA paper's evolution."""
    return _build_eena_network(size, classes, _write_evolved_block)


def _build_eena_network(
    size: tuple[int, int], classes: int, write_block: Callable[[Draft], str]
) -> Blueprint:
    draft = Draft(Image(*size))
    draft.add(ConvBnRelu(64))
    drop_block_sizes = (4, 3) if classes >= CIFAR100_CLASS_COUNT else (7, 5)
    for drop_block_size in drop_block_sizes:
        write_block(draft)
        draft.add(MaxPool())
        draft.add(DropBlock(drop_block_size, keep=0.8))
    write_block(draft)
    draft.add(ConvBnRelu(256))
    draft.add(GlobalPool("average"))
    draft.add(Linear(classes))
    return draft.finish()


def _write_evolved_block(draft: Draft) -> str:
    def add_conv(channels: int, source: str) -> str:
        return draft.add(ConvBnRelu(channels), source)

    def add_residual(channels: int, source: str) -> str:
        return draft.add(Add(), source, add_conv(channels, source))

    def concat_with_conv(first: str, channels: int, source: str) -> str:
        return draft.add(Concat(), first, add_conv(channels, source))

    block_input = draft.last
    branch = add_residual(64, add_residual(64, add_conv(64, block_input)))
    first_stage = concat_with_conv(branch, 64, block_input)
    branch = add_residual(64, add_conv(64, first_stage))
    second_stage = concat_with_conv(branch, 64, first_stage)
    third_stage = add_conv(256, concat_with_conv(second_stage, 128, block_input))
    branch = add_residual(128, add_conv(128, third_stage))
    residual = concat_with_conv(branch, 128, third_stage)
    return add_conv(256, draft.add(Add(), third_stage, residual))


def _parse_cell(notation: str) -> tuple[tuple[Choice, ...], ...]:
    """Parse 'conv(1) dep_conv(0); ...', in which semicolons separate the nodes."""
    return tuple(
        tuple(Choice(name, int(source)) for name, source in re.findall(r"(\w+)\((\d)\)", node))
        for node in notation.split(";")
    )


DARTS_V2: Genotype = {
    "normal": _parse_cell("sep3(0) sep3(1); sep3(0) sep3(1); sep3(1) skip(0); skip(0) dil3(2)"),
    "down": _parse_cell("max3(0) max3(1); skip(2) max3(1); max3(0) skip(2); skip(2) max3(1)"),
}
CNASV_UNET: Genotype = {
    "down": _parse_cell("conv(1) dep_conv(0); cweight(1) dil_conv(0); dil_conv(1) conv(0)"),
    "up": _parse_cell("identity(0) cweight(1); identity(2) cweight(1); cweight(3) conv(1)"),
}


def build_darts_v2(classes: int) -> Blueprint:
    """Build the DARTS paper's second-order network for CIFAR-10."""
    layout = Layout(image=Image(32, 32), cells=make_cell_sequence(20), channels=36, drop_path=True)
    return build_cell_network(layout, classes, DARTS_V2)


def build_cnasv_unet(classes: int) -> Blueprint:
    """Build the CNASV paper's segmentation network."""
    layout = Layout(image=Image(256, 256, 1.0), backbone="u", depth=5, channels=48, stem_width=4)
    return build_cell_network(layout, classes, CNASV_UNET)


PUBLISHED_NETWORKS: dict[str, Callable[[int], Blueprint]] = {
    "eena": partial(build_eena, (32, 32)),
    "darts-v2": build_darts_v2,
    "cnasv-unet": build_cnasv_unet,
}
"""Each function takes the number of classes."""

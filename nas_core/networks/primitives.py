"""Primitives: the candidate operations on a cell's edges.

Each is composed of blueprint operations, from which it gets its cost, torch module and export.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from nas_core.core import plugins
from nas_core.core.errors import InputError
from nas_core.core.serialization import format_unknown_name
from nas_core.networks import operations as ops
from nas_core.networks.draft import Draft
from nas_core.networks.tasks.base import EdgeForm as EdgeForm

NONE_PRIMITIVE = "none"
SKIP_PRIMITIVES = ("identity", "skip")
_Reduction = Literal["average", "max"]


@dataclass(frozen=True)
class Edge:
    """The edge that a primitive is written for.

    The output must have the input's `channels`, at half the input's resolution if `form` is
    "down", and at twice if it is "up".
    """

    channels: int
    form: EdgeForm
    affine: bool
    group_norm: bool

    @property
    def stride(self) -> int:
        """The factor by which the edge changes the resolution."""
        return 1 if self.form == "normal" else 2

    def conv(self, kernel: int, dilation: int = 1, groups: int = 1) -> ops.Conv:
        """Return a convolution that changes the resolution as `form` requires."""
        transposed = self.form == "up"
        return ops.Conv(self.channels, kernel, self.stride, dilation, groups, transposed)

    def pointwise(self) -> ops.Conv:
        """Return a 1×1 convolution that keeps the resolution."""
        return ops.Conv(self.channels, 1)

    def norm(self) -> ops.Norm:
        """Return the network's kind of norm. Group norm has 16 channels per group if possible."""
        groups = 1 if self.channels % 16 else self.channels // 16
        return ops.Norm(self.affine, groups if self.group_norm else None)


@dataclass(frozen=True)
class Primitive:
    """A candidate operation, and the edge forms that it supports."""

    write: Callable[[Draft, str, Edge], str]
    """Adds nodes that read the node with the given id, and returns the id of their output."""
    forms: tuple[EdgeForm, ...] = ("normal", "down", "up")


def _write_conv(dilation: int, draft: Draft, x: str, edge: Edge) -> str:
    return draft.chain(x, edge.conv(3, dilation), edge.norm(), ops.Relu())


def _write_channel_weighting(draft: Draft, x: str, edge: Edge) -> str:
    resampling = () if edge.form == "normal" else (edge.conv(3), edge.norm())
    return draft.chain(x, ops.SqueezeExcite(), *resampling)


def _write_depthwise_conv(draft: Draft, x: str, edge: Edge) -> str:
    depthwise = edge.conv(3, groups=edge.channels)
    return draft.chain(x, depthwise, edge.pointwise(), edge.norm(), ops.Relu())


def _write_shuffle_conv(draft: Draft, x: str, edge: Edge) -> str:
    groups = math.gcd(edge.channels, max(2, edge.channels // 16))
    if groups == 1:
        groups = math.gcd(edge.channels, 2)
    return draft.chain(x, edge.conv(3, groups=groups), ops.Shuffle(groups), edge.norm(), ops.Relu())


def _write_2x2_pool(reduce: _Reduction, draft: Draft, x: str, edge: Edge) -> str:
    return draft.add(ops.Pool(reduce, 2, 2), x)


def _write_3x3_pool(reduce: _Reduction, draft: Draft, x: str, edge: Edge) -> str:
    supernet_norm = () if edge.affine else (edge.norm(),)
    return draft.chain(x, ops.Pool(reduce, 3, edge.stride), *supernet_norm)


def _write_dilated_conv(kernel: int, draft: Draft, x: str, edge: Edge) -> str:
    depthwise = edge.conv(kernel, dilation=2, groups=edge.channels)
    return draft.chain(x, ops.Relu(), depthwise, edge.pointwise(), edge.norm())


def _write_separable_conv(kernel: int, draft: Draft, x: str, edge: Edge) -> str:
    first = edge.conv(kernel, groups=edge.channels)
    second = ops.Conv(edge.channels, kernel, groups=edge.channels)
    for depthwise in (first, second):
        x = draft.chain(x, ops.Relu(), depthwise, edge.pointwise(), edge.norm())
    return x


def write_factorized_reduce(draft: Draft, x: str, edge: Edge) -> str:
    """Write DARTS's skip connection, which is the identity on a normal edge.

    On a Down edge, half of the channels read the even pixels and half the odd ones, where a single
    strided convolution would drop three pixels in four.
    """
    if edge.form == "normal":
        return x
    activated = draft.add(ops.Relu(), x)
    odd_channels = edge.channels // 2
    even = draft.add(ops.Conv(edge.channels - odd_channels, 1, 2), activated)
    odd = draft.chain(activated, ops.Shift(), ops.Conv(odd_channels, 1, 2))
    return draft.chain(draft.add(ops.Concat(), even, odd), edge.norm())


_NORMAL_AND_DOWN: tuple[EdgeForm, ...] = ("normal", "down")
_BUILT_IN_PRIMITIVES = {
    NONE_PRIMITIVE: Primitive(
        lambda draft, x, edge: draft.add(ops.Zero(edge.stride), x), _NORMAL_AND_DOWN
    ),
    # CNASV
    "identity": Primitive(lambda draft, x, edge: x, ("normal",)),
    "cweight": Primitive(_write_channel_weighting),
    "conv": Primitive(partial(_write_conv, 1)),
    "dil_conv": Primitive(partial(_write_conv, 2)),
    "dep_conv": Primitive(_write_depthwise_conv),
    "shuffle_conv": Primitive(_write_shuffle_conv, ("normal",)),
    "avg_pool": Primitive(partial(_write_2x2_pool, "average"), ("down",)),
    "max_pool": Primitive(partial(_write_2x2_pool, "max"), ("down",)),
    # DARTS
    "skip": Primitive(write_factorized_reduce, _NORMAL_AND_DOWN),
    "max3": Primitive(partial(_write_3x3_pool, "max"), _NORMAL_AND_DOWN),
    "avg3": Primitive(partial(_write_3x3_pool, "average"), _NORMAL_AND_DOWN),
    "sep3": Primitive(partial(_write_separable_conv, 3), _NORMAL_AND_DOWN),
    "sep5": Primitive(partial(_write_separable_conv, 5), _NORMAL_AND_DOWN),
    "dil3": Primitive(partial(_write_dilated_conv, 3), _NORMAL_AND_DOWN),
    "dil5": Primitive(partial(_write_dilated_conv, 5), _NORMAL_AND_DOWN),
}


def get_primitive(name: str) -> Primitive:
    """Return a built-in or plug-in primitive. Raise `InputError` if there is none of `name`."""
    if name in _BUILT_IN_PRIMITIVES:
        return _BUILT_IN_PRIMITIVES[name]
    entry_points = plugins.find_entry_points("operations")
    if name not in entry_points:
        raise InputError(
            format_unknown_name("operation", name, [*_BUILT_IN_PRIMITIVES, *entry_points])
        )
    plugin: Primitive = entry_points[name].load()
    return plugin

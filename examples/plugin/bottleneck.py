"""An operation: narrow the channels by half, then widen them again with a 3×3 convolution."""

from nas_core.networks.draft import Draft
from nas_core.networks.operations import Conv, Relu
from nas_core.networks.primitives import Edge, Primitive


def write(draft: Draft, x: str, edge: Edge) -> str:
    """Add the operation's nodes after node `x`, and return the id of the last."""
    narrow = Conv(max(1, edge.channels // 2), kernel=1)
    return draft.chain(x, narrow, Relu(), edge.conv(3), edge.norm(), Relu())


PRIMITIVE = Primitive(write, forms=("normal", "down", "up"))

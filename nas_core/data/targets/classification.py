"""Classification targets: one class index per row, stored in the row index."""

from nas_core.data.decoding import Size
from nas_core.data.shards import ShardReader
from nas_core.data.splits import Indices


def read_targets(shards: ShardReader, rows: Indices, size: Size) -> Indices:
    """Return the class index of each of `rows`."""
    return shards.rows["labels"][rows]

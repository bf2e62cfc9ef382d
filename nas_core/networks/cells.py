"""Cell networks: a supernet with every candidate operation, or the network of one genotype."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from nas_core.networks import operations as ops
from nas_core.networks.backbones import round_channels
from nas_core.networks.blueprint import Blueprint
from nas_core.networks.draft import Draft
from nas_core.networks.primitives import Edge, EdgeForm, get_primitive, write_factorized_reduce
from nas_core.networks.tasks import NETWORK_TASKS, TaskName, find_task_by_backbone

Backbone = Literal["classifier", "u", "fcn"]
Stem = Literal["plain", "strided", "whitened"]

AUXILIARY_GROUP = "auxiliary"
"""The group of the node that an auxiliary head may read."""
PARTIAL_CHANNEL_DIVISOR = 4
"""With partial channels (PC-DARTS), one in this many channels goes through an edge."""


@dataclass(frozen=True)
class Choice:
    """One edge of a genotype."""

    operation: str
    source: int
    """The index of the state that it reads: 0 and 1 are the cell's inputs, and its nodes follow."""


Genotype = dict[str, tuple[tuple[Choice, ...], ...]]
"""For each kind of cell, the edges into each of its nodes."""


@dataclass(frozen=True)
class Space:
    """A search space: the candidate operations for each edge form, and the nodes per cell."""

    normal: tuple[str, ...]
    down: tuple[str, ...]
    up: tuple[str, ...]
    nodes: int

    def get_choices(self, cell_kind: str, source: int) -> tuple[str, ...]:
        """Return the candidate operations of an edge from the state `source`."""
        choices_by_form = {"normal": self.normal, "down": self.down, "up": self.up}
        return choices_by_form[get_edge_form(cell_kind, source)]

    def edges(self) -> Iterator[tuple[int, int]]:
        """Yield (node, source) for every edge of a cell."""
        return ((node, source) for node in range(2, self.nodes + 2) for source in range(node))


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The macro-architecture of a cell network: everything except the cells' contents."""

    image: ops.Image
    channels: int
    backbone: Backbone = "classifier"
    cells: tuple[EdgeForm, ...] = ()
    """The kind of each cell of a classifier."""
    depth: int = 0
    """A segmenter's number of Down cells."""
    stem: Stem = "plain"
    stem_width: int = 3
    """The stem's channels, as a multiple of `channels`."""
    widening: float = 1.0
    """The factor by which a segmenter's channels grow at each downsampling."""
    affine: bool = True
    group_norm: bool = False
    partial_channels: bool = False
    drop_path: bool = False

    @property
    def task(self) -> TaskName:
        """The task that the backbone is for."""
        return find_task_by_backbone(self.backbone)

    @property
    def kinds(self) -> list[EdgeForm]:
        """The distinct kinds of cell in the network."""
        return NETWORK_TASKS[self.task].list_cell_kinds(self.cells)


def make_cell_sequence(cell_count: int) -> tuple[EdgeForm, ...]:
    """Return the kinds of a classifier's cells, with Down cells at 1/3 and 2/3 of the depth."""
    down_indices = (cell_count // 3, 2 * cell_count // 3)
    return tuple("down" if index in down_indices else "normal" for index in range(cell_count))


def get_edge_form(cell_kind: str, source: int) -> EdgeForm:
    """Return how an edge from the state `source` changes the resolution."""
    if cell_kind == "down" and source < 2:
        return "down"
    return "up" if cell_kind == "up" and source == 1 else "normal"


def format_edge_group(cell_kind: str, node: int, source: int) -> str:
    """Return the group of the `Mixed` nodes that weight one edge's operations."""
    return f"{cell_kind} {source}>{node}"


def format_node_group(cell_kind: str, node: int) -> str:
    """Return the group of the `Mixed` nodes that weight a node's edges, with partial channels."""
    return f"{cell_kind} >{node}"


def is_inside_primitive(node_id: str) -> bool:
    """Return whether an id has three scopes: a cell, its node and a primitive."""
    return node_id.count("-") >= 3


def build_cell_network(layout: Layout, classes: int, contents: Space | Genotype) -> Blueprint:
    """Build the supernet of a space, or the network of a genotype."""
    task = NETWORK_TASKS[layout.task]
    writer = _CellWriter(layout, contents)
    features = _BACKBONE_WRITERS[layout.backbone](writer, layout)
    pooled_features = writer.draft.chain(features, *task.make_pooling("average"))
    with writer.draft.scope("head"):
        writer.draft.add(task.make_head(classes), pooled_features)
    return writer.draft.finish()


class _CellWriter:
    """Adds stems and cells to a draft. Each method returns the id of its output."""

    def __init__(self, layout: Layout, contents: Space | Genotype) -> None:
        self.draft = Draft(layout.image)
        self._layout = layout
        self._contents = contents
        self._cell_count = 0

    def write_stem(self, input_id: str, channels: int, kernel: int, stride: int) -> str:
        # Affine even in a supernet, as in DARTS.
        norm = replace(self._make_edge(channels, "normal").norm(), affine=True)
        return self.draft.chain(input_id, ops.Conv(channels, kernel, stride), norm)

    def write_cell(
        self,
        kind: EdgeForm,
        channels: int,
        input_ids: tuple[str, str],
        *,
        factorized_reduce: bool = False,
        group: str | None = None,
    ) -> str:
        """With `factorized_reduce`, a first input of higher resolution is halved as in DARTS."""
        self._cell_count += 1
        contents = self._contents
        node_count = contents.nodes if isinstance(contents, Space) else len(contents[kind])
        with self.draft.scope(f"cell{self._cell_count}"):
            states = self._write_preprocessing(kind, channels, input_ids, factorized_reduce)
            for node in range(2, node_count + 2):
                with self.draft.scope(f"node{node}"):
                    if isinstance(contents, Space):
                        states.append(self._write_mixed_node(contents, kind, node, states))
                    else:
                        states.append(self._write_node(contents[kind][node - 2], kind, states))
            if node_count == 1:
                return states[2]
            return self.draft.add(ops.Concat(), *states[2:], group=group)

    def _make_edge(self, channels: int, form: EdgeForm) -> Edge:
        return Edge(channels, form, self._layout.affine, self._layout.group_norm)

    def _write_preprocessing(
        self, kind: EdgeForm, channels: int, input_ids: tuple[str, str], factorized_reduce: bool
    ) -> list[str]:
        """Project both inputs to `channels`, at the resolutions that the cell's edges expect."""
        draft = self.draft
        edge = self._make_edge(channels, "normal")
        first, second = input_ids
        sizes_differ = draft.shape(first)[1:] != draft.shape(second)[1:]
        if sizes_differ and factorized_reduce:
            first = write_factorized_reduce(draft, first, self._make_edge(channels, "down"))
        else:
            stride = 2 if sizes_differ and kind == "down" else 1
            first = draft.chain(first, ops.Relu(), ops.Conv(channels, 1, stride), edge.norm())
        if kind == "up" and not sizes_differ:
            first = draft.add(ops.Upsample(), first)
        second = draft.chain(second, ops.Relu(), edge.pointwise(), edge.norm())
        return [first, second]

    def _write_node(self, choices: tuple[Choice, ...], kind: EdgeForm, states: list[str]) -> str:
        edge_ids = []
        for choice in choices:
            input_id = states[choice.source]
            edge_id = self._write_primitive(choice.operation, kind, choice.source, input_id)
            if self._layout.drop_path and edge_id != input_id:
                edge_id = self.draft.add(ops.DropPath(), edge_id)
            edge_ids.append(edge_id)
        return self.draft.add(ops.Add(), *edge_ids)

    def _write_mixed_node(self, space: Space, kind: EdgeForm, node: int, states: list[str]) -> str:
        edge_ids = [
            self._write_mixed_edge(space, kind, node, source, states[source])
            for source in range(node)
        ]
        if not self._layout.partial_channels:
            return self.draft.add(ops.Add(), *edge_ids)
        mixed = ops.Mixed(tuple(str(source) for source in range(node)))
        return self.draft.add(mixed, *edge_ids, group=format_node_group(kind, node))

    def _write_mixed_edge(
        self, space: Space, kind: EdgeForm, node: int, source: int, input_id: str
    ) -> str:
        draft = self.draft
        choices = space.get_choices(kind, source)
        channels = draft.shape(input_id).channels
        split_index = channels // PARTIAL_CHANNEL_DIVISOR
        searched = input_id
        if self._layout.partial_channels:
            searched = draft.add(ops.ChannelSlice(0, split_index), input_id)
        outputs = [self._write_primitive(name, kind, source, searched) for name in choices]
        mixed = draft.add(ops.Mixed(choices), *outputs, group=format_edge_group(kind, node, source))
        if not self._layout.partial_channels:
            return mixed
        bypass = draft.add(ops.ChannelSlice(split_index, channels), input_id)
        form = get_edge_form(kind, source)
        if form != "normal":
            bypass = draft.add(ops.Pool("max", 2, 2) if form == "down" else ops.Upsample(), bypass)
        concatenated = draft.add(ops.Concat(), mixed, bypass)
        return draft.add(ops.Shuffle(PARTIAL_CHANNEL_DIVISOR), concatenated)

    def _write_primitive(self, name: str, kind: EdgeForm, source: int, input_id: str) -> str:
        edge = self._make_edge(self.draft.shape(input_id).channels, get_edge_form(kind, source))
        with self.draft.scope(f"{name}{source}"):
            return get_primitive(name).write(self.draft, input_id, edge)


def _write_cell_stack(writer: _CellWriter, layout: Layout) -> str:
    """Write a stem and a sequence of cells, each of which reads the two outputs before it."""
    stem_input = "image"
    stem_channels = layout.stem_width * layout.channels
    if layout.stem == "whitened":
        patch_size = 2 if min(layout.image.height, layout.image.width) < 96 else 4
        stem_input = writer.draft.add(ops.Whiten(patch_size, patch_size))
    if layout.stem == "strided":
        previous = writer.write_stem(stem_input, stem_channels, 3, 2)
        current = writer.write_stem(writer.draft.add(ops.Relu(), previous), stem_channels, 3, 2)
    else:
        previous = current = writer.write_stem(stem_input, stem_channels, 3, 1)
    down_indices = [index for index, kind in enumerate(layout.cells) if kind == "down"]
    channels = layout.channels
    for index, kind in enumerate(layout.cells):
        group = None
        if kind == "down":
            channels *= 2
            group = AUXILIARY_GROUP if index == down_indices[-1] else None
        output = writer.write_cell(
            kind, channels, (previous, current), factorized_reduce=True, group=group
        )
        previous, current = current, output
    return current


def _write_encoder_decoder(writer: _CellWriter, layout: Layout) -> str:
    """Write two stems, Down cells and Up cells. Only the `u` backbone has skip connections."""
    has_skips = layout.backbone == "u"

    def get_channels(level: int) -> int:
        if layout.widening == 1:
            return layout.channels
        return round_channels(layout.channels * layout.widening**level)

    encoder_outputs = [
        writer.write_stem("image", layout.stem_width * get_channels(0), 1, 1),
        writer.write_stem("image", layout.stem_width * get_channels(1), 3, 2),
    ]
    for level in range(2, layout.depth + 2):
        input_ids = (encoder_outputs[-2 if has_skips else -1], encoder_outputs[-1])
        encoder_outputs.append(writer.write_cell("down", get_channels(level), input_ids))
    current = encoder_outputs[-1]
    for level in reversed(range(layout.depth + 1)):
        input_ids = (encoder_outputs[level] if has_skips else current, current)
        current = writer.write_cell("up", get_channels(level), input_ids)
    return current


_BACKBONE_WRITERS: dict[Backbone, Callable[[_CellWriter, Layout], str]] = {
    "classifier": _write_cell_stack,
    "u": _write_encoder_decoder,
    "fcn": _write_encoder_decoder,
}

"""The torch module that executes a blueprint."""

from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_core.networks.blueprint import Blueprint, Node
from nas_core.networks.operations import Mixed, Norm
from nas_core.nn.convolutions import run_separable_convolution
from nas_core.nn.layers import Conv, ConvBnRelu, InputNormalization, Whiten, build_layer
from nas_core.nn.mixing import Mixing, get_active_paths, sum_paths
from nas_core.nn.schedule import NETWORK_INPUT, Step, build_schedule
from nas_core.nn.tasks import LOGIT_PREDICTORS

MAX_SIDE_STREAMS = 4

Weights = dict[str, Tensor]
"""Tensors by `<node id>.<tensor name>`, a key that is stable when the rest of the graph changes."""


class Network(nn.Module):
    """Maps float pixels from 0 to 255, shaped [N, 3, height, width], to logits."""

    def __init__(self, blueprint: Blueprint, weights: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.layers_by_id = {
            node.id: build_layer(node.operation, blueprint.get_input_shapes(node))
            for node in blueprint.nodes
        }
        """The module of each node, by id."""
        self.layers = nn.ModuleList(self.layers_by_id.values())
        self.merge_convolutions = True
        """Whether convolutions of equal geometry on one input run as a single wider one."""
        self.side_streams = True
        """Whether independent nodes run concurrently inside a CUDA graph."""
        self._schedule_key: object = None
        self._schedule: list[list[Step]] = []
        self._compiled_forward: Callable[[Network, Tensor], Tensor] | None = None
        for node in blueprint.nodes:
            if isinstance(layer := self.layers_by_id[node.id], nn.ReLU):
                layer.inplace = isinstance(blueprint.get_exclusive_producer(node), Norm)
        self.to(memory_format=torch.channels_last)
        if weights is not None:
            self.load_weights(weights)

    def forward(
        self, pixels: Tensor, mixing: Mixing | None = None, until: str | None = None
    ) -> Tensor:
        """Return the logits, or the output of the node `until`. A supernet requires `mixing`."""
        if self._compiled_forward and self.training and not until and torch.is_grad_enabled():
            return self._compiled_forward(self, pixels)
        output_id = until or self.blueprint.nodes[-1].id
        is_capturing = pixels.is_cuda and torch.cuda.is_current_stream_capturing()
        outputs = {NETWORK_INPUT: pixels}
        by_level = is_capturing and self.side_streams
        for level in self._get_schedule(output_id, mixing, by_level, pixels.is_cpu):
            if len(level) == 1:
                self._run_step(level[0], outputs, mixing)
            else:
                self._run_on_side_streams(level, outputs, mixing)
            for step in level:
                for node_id in step.freed_outputs:
                    del outputs[node_id]
        return outputs[output_id]

    def set_compiled(self, compiled: bool) -> None:
        """Set whether training uses `torch.compile`. A supernet cannot."""
        self._compiled_forward = None
        if compiled:
            options: dict[str, Any] = {"fallback_random": True}  # The same draws as in eager mode.
            self._compiled_forward = torch.compile(
                _forward_sequentially, dynamic=False, options=options
            )

    def predict_logits(self, pixels: Tensor) -> Tensor:
        """Return the exported model's logits, with the task's padding or test-time augmentation."""
        normalization = cast(InputNormalization, self.layers[0])
        predict = LOGIT_PREDICTORS[self.blueprint.task]
        return predict(self.forward, pixels, self.blueprint, normalization)

    def with_flip_tta(self) -> "Network":
        """Return a copy with horizontal-flip test-time augmentation."""
        device = next(self.parameters()).device
        return Network(self.blueprint.with_flip_tta(), self.weights()).to(device)

    def _get_schedule(
        self, output_id: str, mixing: Mixing | None, by_level: bool, on_cpu: bool
    ) -> list[list[Step]]:
        """Return the schedule, which is cached until the active paths or the options change."""
        active_paths = {
            group: [(path.choice, path.detached, path.weight is None) for path in paths]
            for group, paths in (mixing or {}).items()
        }
        options = {"by_level": by_level, "merge": self.merge_convolutions, "fuse": on_cpu}
        key = (output_id, active_paths, options)
        if key != self._schedule_key:
            self._schedule = build_schedule(self.blueprint, output_id, mixing, **options)
            self._schedule_key = key
        return self._schedule

    def _run_step(self, step: Step, outputs: dict[str, Tensor], mixing: Mixing | None) -> None:
        node = step.nodes[0]
        inputs = [outputs[source] for source in step.inputs]
        with torch.set_grad_enabled(step.needs_gradient and torch.is_grad_enabled()):
            if len(step.nodes) > 1:
                outputs.update(self._run_merged_convolutions(step.nodes, inputs[0]))
            elif step.fused_depthwise:
                depthwise = cast(nn.Conv2d, self.layers_by_id[step.fused_depthwise].conv)
                pointwise = cast(nn.Conv2d, self.layers_by_id[node.id].conv)
                outputs[node.id] = run_separable_convolution(inputs[0], depthwise, pointwise)
            elif isinstance(node.operation, Mixed):
                assert mixing is not None and node.group is not None
                epilogues = [
                    [self.layers_by_id[node_id] for node_id in ids] for ids in step.epilogues
                ]
                outputs[node.id] = sum_paths(get_active_paths(node, mixing), inputs, epilogues)
            else:
                outputs[node.id] = self.layers_by_id[node.id](*inputs)

    def _run_merged_convolutions(self, nodes: list[Node], x: Tensor) -> dict[str, Tensor]:
        layers = [cast(Conv | ConvBnRelu, self.layers_by_id[node.id]) for node in nodes]
        convs = [cast(nn.Conv2d, layer.conv) for layer in layers]
        filters = torch.cat([conv.weight for conv in convs])
        first = convs[0]
        merged_output = F.conv2d(x, filters, None, first.stride, first.padding, first.dilation)
        parts = merged_output.split([conv.out_channels for conv in convs], dim=1)
        return {
            node.id: layer.forward_after_conv(part.contiguous(memory_format=torch.channels_last))
            for node, layer, part in zip(nodes, layers, parts, strict=True)
        }

    def _run_on_side_streams(
        self, level: list[Step], outputs: dict[str, Tensor], mixing: Mixing | None
    ) -> None:
        """Run steps concurrently. Outside a CUDA graph, kernel launches would be the bottleneck."""
        main_stream = torch.cuda.current_stream()
        streams = [torch.cuda.Stream(main_stream.device) for _ in level[:MAX_SIDE_STREAMS]]
        for stream in streams:
            stream.wait_stream(main_stream)
        try:
            for step, stream in zip(level, cycle(streams)):
                with torch.cuda.stream(stream):
                    self._run_step(step, outputs, mixing)
                for source in step.inputs:
                    outputs[source].record_stream(stream)
        finally:  # Ending a capture with an unjoined stream would mask the original exception.
            for stream in streams:
                main_stream.wait_stream(stream)

    @torch.no_grad()
    def fit_input_layers(self, pixels: Tensor) -> None:
        """Fit the normalization and whitening layers, which are not trained, to training images."""
        for node in self.blueprint.nodes:
            if isinstance(layer := self.layers_by_id[node.id], InputNormalization | Whiten):
                layer.fit(self(pixels, until=node.inputs[0]) if node.inputs else pixels)

    def weights(self) -> Weights:
        """Return the parameters and buffers. They share memory with the network."""
        return {
            f"{node_id}.{name}": tensor
            for node_id, layer in self.layers_by_id.items()
            for name, tensor in layer.state_dict().items()
        }

    def has_diverged(self) -> bool:
        """Return whether any weight is NaN or infinite."""
        return not all(tensor.isfinite().all() for tensor in self.weights().values())

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Copy every node's tensors from `weights`, which may also hold other nodes'."""
        for node_id, layer in self.layers_by_id.items():
            state = {name: weights[f"{node_id}.{name}"] for name in layer.state_dict()}
            layer.load_state_dict(state)


def _forward_sequentially(network: Network, pixels: Tensor) -> Tensor:
    """Run the layers in order and without a schedule, so that `torch.compile` can trace them."""
    outputs: dict[str, Tensor] = {}
    for node, layer in zip(network.blueprint.nodes, network.layers, strict=True):
        inputs = [outputs[source] for source in node.inputs] or [pixels]
        outputs[node.id] = layer(*inputs)
    return outputs[node.id]

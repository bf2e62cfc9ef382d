"""Runs fixed-shape steps as CUDA graphs. Otherwise a GPU spends its time waiting for Python."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

WARM_UP_RUNS = 2
"""They allocate optimizer state and select cuDNN's kernels, which a capture must not include."""
MAX_QUEUED_STEPS = 2


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Sequence[Tensor]
    result: Any


class CudaGraphCache:
    """Captures functions by name and replays them. On other devices, it calls them directly."""

    enabled = True

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._is_cuda = device.type == "cuda"
        self._graphs: dict[str, _CapturedGraph] = {}
        self._warm_up_counts = Counter[str]()
        self._step_end_events = deque[torch.cuda.Event]()

    def make_scalar_input(self, value: float) -> Tensor | float:
        """Return `value` as a tensor on a GPU, since a graph captures a float as a constant."""
        return torch.full((), value, device=self._device) if self._is_cuda else value

    def run[Result](
        self, name: str | None, function: Callable[[], Result], inputs: Sequence[object]
    ) -> Result:
        """Call `function`, or replay the graph that was captured under `name`.

        Calls with one name may differ only in the values of `inputs`, and must not synchronize
        with the GPU. Use the result immediately: the graphs share their memory. A function without
        a name is never captured.
        """
        if not (self._is_cuda and self.enabled and name):
            return function()
        tensors = [tensor for tensor in inputs if isinstance(tensor, Tensor)]
        if captured := self._graphs.get(name):
            _copy_inputs(captured.inputs, tensors)
        elif self._warm_up_counts[name] < WARM_UP_RUNS:
            self._warm_up_counts[name] += 1
            return function()
        else:
            pool = next((other.graph.pool() for other in self._graphs.values()), None)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool, None, "thread_local"):
                result = function()
            captured = self._graphs[name] = _CapturedGraph(graph, tensors, result)
        captured.graph.replay()
        return cast(Result, captured.result)

    def clear(self) -> None:
        """Discard all graphs, after a change to what the functions compute."""
        self._graphs.clear()
        self._warm_up_counts.clear()

    def limit_queued_steps(self) -> None:
        """Wait if the GPU is far behind, or the clock would count steps that have not run yet."""
        if self._is_cuda:
            self._step_end_events.append(torch.cuda.current_stream().record_event())
            if len(self._step_end_events) > MAX_QUEUED_STEPS:
                self._step_end_events.popleft().synchronize()


def _copy_inputs(captured_inputs: Sequence[Tensor], new_inputs: Sequence[Tensor]) -> None:
    pairs_by_dtype = defaultdict(list)
    for target, source in zip(captured_inputs, new_inputs, strict=True):
        if target is not source:
            pairs_by_dtype[target.dtype].append((target, source))
    for pairs in pairs_by_dtype.values():
        targets, sources = zip(*pairs, strict=True)
        torch._foreach_copy_(targets, sources)

"""Replays parts of a training step as CUDA graphs, so that the step costs the host one launch and not thousands."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

Outputs = dict[str, Tensor]


class GraphCache:
    """One CUDA graph for each key, on the GPU `device`. The graphs share their memory, so they never run together."""

    def __init__(self, device: torch.device) -> None:
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._warmed_up: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Outputs]] = {}

    def run_function(self, key: Hashable, function: Callable[[], Outputs]) -> Outputs:
        """Do the work of `function` once, and return its outputs.

        The first call with a `key` runs eagerly, which lets cuDNN choose its algorithms and fills every cache. The
        second captures the graph. `function` must launch the same kernels on the same tensors for the same `key`.
        """
        if key not in self._warmed_up:
            self._warmed_up.add(key)
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                outputs = function()
            torch.cuda.current_stream().wait_stream(self._stream)
        else:
            if key not in self._graphs:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    outputs = function()
                self._graphs[key] = graph, outputs
            graph, outputs = self._graphs[key]
            graph.replay()
        return {name: value.clone() for name, value in outputs.items()}

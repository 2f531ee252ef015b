"""Replaying a function of CUDA tensors as one graph, without the cost of kernel launches."""

import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

type _Shapes = tuple[torch.Size, ...]
type _Graph = tuple[torch.cuda.CUDAGraph, list[Tensor], Any]  # with its inputs and outputs


class CudaGraphFunction:
    """For each set of input shapes, the first call is eager and the second is captured.

    `function` must not synchronize with the host. Its outputs are valid until the next call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._stream = function, torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._warm_shapes: set[_Shapes] = set()
        self._graphs: dict[_Shapes, _Graph] = {}

    def __call__(self, *inputs: Tensor) -> Any:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._warm_shapes:
            self._warm_shapes.add(shapes)
            return self._warm_up(inputs)
        if shapes not in self._graphs:
            self._graphs[shapes] = self._capture_graph(inputs)
        graph, static_inputs, outputs = self._graphs[shapes]
        for static_input, tensor in zip(static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        graph.replay()
        return outputs

    def _warm_up(self, inputs: tuple[Tensor, ...]) -> Any:
        """Compile and allocate outside the graph, on the stream that will capture it."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            outputs = self._function(*inputs)
        torch.cuda.synchronize()
        return outputs

    def _capture_graph(self, inputs: tuple[Tensor, ...]) -> _Graph:
        graph, static_inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        gc.collect()  # freeing a discarded learner's graph during a capture would invalidate it
        with torch.cuda.graph(graph, stream=self._stream):
            return graph, static_inputs, self._function(*static_inputs)

"""One deserialised plan and its execution context. Every method needs the CUDA context to be current."""

import hashlib
from typing import Any

from hsganet.runtime import cache
from hsganet.runtime.description import INPUTS, OUTPUT
from hsganet.runtime.engine import cuda
from hsganet.runtime.engine.library import library
from hsganet.runtime.engine.plan import TENSORRT_RTX, Plan
from hsganet.runtime.errors import InputError
from hsganet.runtime.gpu import Gpu


def _is_field_shape(shape: tuple[int, ...], grid_shape: tuple[int, ...]) -> bool:
    return (
        len(shape) == 5
        and shape[:2] == (1, 3)
        and all(0 < n <= side for n, side in zip(shape[2:], grid_shape, strict=True))
    )


class Session:
    def __init__(self, plan: Plan, gpu: Gpu, context: cuda.Context) -> None:
        self._tensorrt, self._cuda = library(plan.package), context
        self._runtime = self._tensorrt.trt.Runtime(self._tensorrt.logger)
        if plan.plugins:
            self._tensorrt.load_plugins(self._runtime, plan.plugins)
        self._engine = self._runtime.deserialize_cuda_engine(plan.content)
        if self._engine is None:
            plan.refuse(f"TensorRT can't load it ({self._tensorrt.errors()})", gpu)
        for name in (*INPUTS, OUTPUT):
            if (dtype := self._engine.get_tensor_dtype(name)) != self._tensorrt.trt.DataType.FLOAT:
                plan.refuse(f"its tensor {name!r} has type {dtype}, expected float32", gpu)
        self.input_shape = (1, 1, *plan.description.shape)
        self.output_shape = tuple(self._engine.get_tensor_shape(OUTPUT))
        if any(tuple(self._engine.get_tensor_shape(name)) != self.input_shape for name in INPUTS):
            plan.refuse("its inputs are not on the grid that its description gives", gpu)
        if not _is_field_shape(self.output_shape, plan.description.shape):
            plan.refuse(f"its output has shape {self.output_shape}, expected (1, 3, x, y, z) within the grid", gpu)
        self._rtx_objects: tuple[Any, ...] = ()
        self._context = (
            self._compile(plan, gpu) if plan.package == TENSORRT_RTX else self._engine.create_execution_context()
        )
        if self._context is None:
            raise InputError(f"{plan.path}: TensorRT can't start it on cuda:{gpu.index}: {self._tensorrt.errors()}")
        self.stream = cuda.new_stream(context, self)
        self._capture_stream = cuda.new_stream(context, self)
        self._done = cuda.Event(context)
        self._addresses: tuple[int, ...] = ()
        self._graph: cuda.Graph | None = None
        self._capturable = True

    def _compile(self, plan: Plan, gpu: Gpu) -> Any:
        """TensorRT-RTX compiles its kernels for this GPU as the context is made; keep them for the next run."""
        key = f"kernels {hashlib.sha256(plan.content).hexdigest()} {gpu.name}"
        config = self._engine.create_runtime_config()
        kernels = config.create_runtime_cache()
        known = bool(stored := cache.read(key)) and kernels.deserialize(stored)
        attached = config.set_runtime_cache(kernels)
        self._rtx_objects = (config, kernels)  # both must outlive the context
        context = self._engine.create_execution_context(config)
        if context is not None and attached and not known and (compiled := kernels.serialize()) is not None:
            cache.write(key, bytes(compiled))
        return context

    def enqueue(self, addresses: tuple[int, int, int], stream: int) -> None:
        """Queue one run. The second time running that the addresses are the same, it becomes a CUDA graph."""
        repeated = addresses == self._addresses
        if not repeated:
            self._graph, self._addresses = None, ()  # a graph is undefined once its context has changed
            for name, address in zip((*INPUTS, OUTPUT), addresses, strict=True):
                self._check(self._context.set_tensor_address(name, address))
        if cuda.is_capturing(stream):  # the caller is making a graph of its own, and orders the replays itself
            self._check(self._context.execute_async_v3(stream))
            return
        if repeated and self._graph is None and self._capturable:
            try:
                self._graph = cuda.Graph(self._cuda, self._context.execute_async_v3, self._capture_stream)
            except cuda.CudaError:
                self._capturable = False  # plain launches give the same answer
        self._done.hold(stream)  # all runs share the activation memory, whichever stream they are on
        if self._graph:
            self._graph.launch(stream)
        else:
            self._check(self._context.execute_async_v3(stream))
        self._done.record(stream)
        self._addresses = addresses

    def wait(self) -> None:
        self._done.wait()

    def close(self) -> None:
        self.wait()
        # Each must go before the one that made it.
        self._graph = None
        self._context = None
        self._rtx_objects = ()
        self._engine = None
        self._runtime = None

    def _check(self, succeeded: bool) -> None:
        if not succeeded:
            raise RuntimeError(f"TensorRT failed: {self._tensorrt.errors()}")

"""The few CUDA driver calls that an engine needs, with their results checked and their lifetimes tied to objects."""

import ctypes
import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from cuda.bindings import driver

from hsganet.runtime.errors import InputError

SUCCESS = driver.CUresult.CUDA_SUCCESS


class CudaError(RuntimeError):
    pass


def call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """Call the driver, and return its one result if it has one."""
    status, *results = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise InputError("the GPU is out of memory: free some, choose another with --device, or use the CPU")
    if status != SUCCESS:
        raise CudaError(f"{function.__name__}: {status.name}")
    return results[0] if results else None


def current_device() -> int | None:
    """The device of the calling thread's context, if it has one."""
    call(driver.cuInit, 0)
    return int(call(driver.cuCtxGetDevice)) if int(call(driver.cuCtxGetCurrent)) else None


class Context:
    """The caller's context if it is on device `index`, as under pycuda. Otherwise the primary one, as torch uses."""

    def __init__(self, index: int) -> None:
        self.index = index
        if current_device() == index:
            self._handle = call(driver.cuCtxGetCurrent)
        else:
            # Never released: that would destroy whatever another library has since made in it without retaining it.
            self._handle = call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, index))

    @contextmanager
    def current(self) -> Iterator[None]:
        call(driver.cuCtxPushCurrent, self._handle)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def own(self, owner: object, release: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """Call `release` in this context when `owner` is collected, or earlier through the function returned."""
        finalizer = weakref.finalize(owner, self._release, release, *arguments)
        finalizer.atexit = False  # by then the caller may have destroyed the context, and the system frees it all
        return finalizer

    def _release(self, release: Callable[..., Any], *arguments: Any) -> None:
        with suppress(CudaError), self.current():
            release(*arguments)


class Event:
    """Orders work between streams. Its context must be current."""

    def __init__(self, context: Context) -> None:
        self._handle = call(driver.cuEventCreate, int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        context.own(self, driver.cuEventDestroy, self._handle)

    def record(self, stream: int) -> None:
        call(driver.cuEventRecord, self._handle, stream)

    def hold(self, stream: int) -> None:
        """Make `stream` wait for what was last recorded, if anything was."""
        call(driver.cuStreamWaitEvent, stream, self._handle, 0)

    def wait(self) -> None:
        call(driver.cuEventSynchronize, self._handle)


class Staging:
    """A float32 buffer on the device and its pinned twin on the host. Its context must be current."""

    def __init__(self, context: Context, shape: tuple[int, ...]) -> None:
        self._bytes = 4 * math.prod(shape)
        self.pointer = int(call(driver.cuMemAlloc, self._bytes))
        context.own(self, driver.cuMemFree, self.pointer)
        self._pinned = int(call(driver.cuMemHostAlloc, self._bytes, 0))
        context.own(self, driver.cuMemFreeHost, self._pinned)
        self._host = np.ctypeslib.as_array(ctypes.cast(self._pinned, ctypes.POINTER(ctypes.c_float)), shape)

    def upload(self, array: np.ndarray, stream: int) -> None:
        np.copyto(self._host, array.reshape(self._host.shape))
        call(driver.cuMemcpyHtoDAsync, self.pointer, self._pinned, self._bytes, stream)

    def download(self, stream: int) -> np.ndarray:
        call(driver.cuMemcpyDtoHAsync, self._pinned, self.pointer, self._bytes, stream)
        call(driver.cuStreamSynchronize, stream)
        return self._host.copy()


class Graph:
    """Replays a sequence of launches with one call. Its context must be current."""

    def __init__(self, context: Context, enqueue: Callable[[int], bool], stream: int) -> None:
        """Capture what `enqueue` puts on the idle, non-default `stream`. A CudaError leaves the stream usable."""
        call(driver.cuStreamBeginCapture, stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            enqueued = enqueue(stream)
        finally:
            graph = call(driver.cuStreamEndCapture, stream)
        try:
            if not enqueued:
                raise CudaError("the work can't be captured")
            self._handle = call(driver.cuGraphInstantiate, graph, 0)
        finally:
            driver.cuGraphDestroy(graph)
        context.own(self, driver.cuGraphExecDestroy, self._handle)

    def launch(self, stream: int) -> None:
        call(driver.cuGraphLaunch, self._handle, stream)


def new_stream(context: Context, owner: object) -> int:
    stream = int(call(driver.cuStreamCreate, int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
    context.own(owner, driver.cuStreamDestroy, stream)
    return stream


def is_capturing(stream: int) -> bool:
    return call(driver.cuStreamIsCapturing, stream) != driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE


def device_of(pointer: int) -> int:
    return int(
        call(driver.cuPointerGetAttribute, driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer)
    )

"""The GPU array that an engine returns when the caller brings none."""

import math
from typing import Any

from cuda.bindings import driver

from hsganet.runtime.engine import exchange
from hsganet.runtime.engine.cuda import Context, Event, call


class DeviceArray:
    """float32 in C order. torch, CuPy and pycuda wrap it without a copy, and it is freed when the last lets go."""

    def __init__(self, context: Context, shape: tuple[int, ...], stream: int) -> None:
        """`context` must be current. `stream` is the one that will fill the array, and then record `ready`."""
        self.shape, self._context, self._stream = shape, context, stream
        self.pointer = int(call(driver.cuMemAlloc, 4 * math.prod(shape)))
        context.own(self, _free, self.pointer)
        self.ready = Event(context)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exchange.array_interface(self.pointer, self.shape) | {"stream": exchange.protocol_stream(self._stream)}

    def __dlpack_device__(self) -> tuple[int, int]:
        return exchange.DLPACK_CUDA, self._context.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array can only be shared where it lies")
        if stream != -1:  # which means that the consumer does its own ordering
            with self._context.current():
                self.ready.hold(exchange.protocol_stream(stream or 0))
        return exchange.to_dlpack(self.pointer, self.shape, self._context.index, owner=self)


def _free(pointer: int) -> None:
    # A consumer may still have work queued on any stream, and cuMemFree doesn't promise to wait for it.
    driver.cuCtxSynchronize()
    driver.cuMemFree(pointer)

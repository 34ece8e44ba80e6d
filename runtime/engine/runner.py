"""Runs a plan on host arrays, or without a copy on the caller's GPU arrays, stream and context."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hsganet.runtime.engine.exchange import View
from hsganet.runtime.engine.library import library
from hsganet.runtime.engine.plan import Plan, read_for_gpu
from hsganet.runtime.errors import InputError
from hsganet.runtime.extras import require
from hsganet.runtime.gpu import ON_THE_CPU, Gpu, require_gpu
from hsganet.runtime.probe import Parity, ParityError

if TYPE_CHECKING:
    from hsganet.runtime.engine.cuda import Staging


def _cuda() -> Any:
    """Imported late, so that a machine with no GPU hears that, and not that a package is missing."""
    return require("hsganet.runtime.engine.cuda", "tensorrt")


class Engine:
    """A plan on a GPU. Threads and streams may share it; their runs take turns."""

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: int | None = None) -> Self:
        """Open the plan at `path` in the caller's CUDA context, or else on GPU `device` or the first.

        A plan that has not yet run on this kind of GPU must first pass its probe.
        """
        path = Path(path)
        plan, gpu = read_for_gpu(path, device or 0)
        if device is None:
            gpu = require_gpu(_cuda().current_device() or 0, path, ON_THE_CPU)
        plan.require(gpu, library(plan.package).version)
        engine = cls(plan, gpu)
        if gpu.name not in plan.checked_on:
            parity = engine.self_test()
            if not parity.passed:
                engine.close()
                raise ParityError(f"{path}: fails its probe on {gpu.name}: {parity}; {plan.advice(gpu)}")
            with suppress(InputError):  # in a read-only folder it is checked each time
                plan.note_checked_on(gpu.name)
        return engine

    def __init__(self, plan: Plan, gpu: Gpu) -> None:
        self._context = _cuda().Context(gpu.index)
        from hsganet.runtime.engine.session import Session

        self.description, self.gpu = plan.description, gpu
        with self._context.current():
            self._session = Session(plan, gpu, self._context)
        self.input_shape, self.output_shape = self._session.input_shape, self._session.output_shape
        self._close = self._context.own(self, self._session.close)
        self._staging: list[Staging] = []
        self._lock = threading.RLock()

    def __call__(self, moving: Any, fixed: Any, out: Any = None, stream: int = 0) -> Any:
        """Queue the network on `stream`, a CUstream as an integer, and return `out` or a new GPU array at once.

        The arrays speak DLPack or `__cuda_array_interface__`, and must live until the stream is done with them.
        """
        from hsganet.runtime.engine.array import DeviceArray

        with self._turn():
            inputs = [self._address(moving, "moving", stream), self._address(fixed, "fixed", stream)]
            if out is not None:
                self._session.enqueue((inputs[0], inputs[1], self._address(out, "out", stream)), stream)
                return out
            result = DeviceArray(self._context, self.output_shape, stream)
            self._session.enqueue((inputs[0], inputs[1], result.pointer), stream)
            result.ready.record(stream)
            return result

    def enqueue(self, moving: int, fixed: int, out: int, stream: int = 0) -> None:
        """The same on raw device addresses, which are not checked."""
        with self._turn():
            self._session.enqueue((moving, fixed, out), stream)

    def run(self, moving: int, fixed: int, out: int) -> None:
        """The same on the engine's own stream, for inputs that are complete. It returns when `out` is."""
        with self._turn():
            self._session.enqueue((moving, fixed, out), self._session.stream)
            self._session.wait()

    def predict(self, moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """(X, Y, Z) host arrays in, a new (3, x, y, z) one out, through pinned buffers that are made once."""
        for image in (moving, fixed):
            if image.shape[-3:] != self.description.shape:
                raise ValueError(f"the images must be {self.description.shape}, not {image.shape}")
        with self._turn():
            shapes = (self.input_shape, self.input_shape, self.output_shape)
            self._staging = self._staging or [_cuda().Staging(self._context, shape) for shape in shapes]
            (first, second, result), stream = self._staging, self._session.stream
            first.upload(moving, stream)
            second.upload(fixed, stream)
            self._session.enqueue((first.pointer, second.pointer, result.pointer), stream)
            return result.download(stream)[0]

    def self_test(self) -> Parity:
        assert self.description.probe is not None
        return self.description.probe.check(self.predict, self.description.shape)

    def close(self) -> None:
        """Wait for queued runs and free the engine. Call it before destroying a context of your own."""
        with self._lock:
            self._close()
            self._staging = []
            self.__dict__.pop("_session", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if not hasattr(self, "_session"):
                raise ValueError("the engine is closed")
            with self._context.current():
                yield

    def _address(self, array: Any, name: str, stream: int) -> int:
        cuda = _cuda()
        view = View.of(array, name, stream)
        view.require(name, self.output_shape if name == "out" else self.input_shape)
        if name == "out" and not view.writable:
            raise ValueError("out is read-only")
        if (device := cuda.device_of(view.pointer)) != self.gpu.index:
            raise ValueError(f"{name} is on cuda:{device}, and the engine on cuda:{self.gpu.index}")
        if view.producer is not None and view.producer != stream:
            filled = cuda.Event(self._context)
            filled.record(view.producer)
            filled.hold(stream)
        return view.pointer

"""A stand-in for the `tensorrt` package, whose "engine" is `GAIN * (moving - fixed)` in each channel."""

import ctypes
import json
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np

__version__ = "0.0"
SHAPE, GAIN = (32, 48, 48), 20
driver = ctypes.CDLL("libcuda.so.1")
faults = SimpleNamespace(gain=0, capture=False, half_tensor=None)
DataType = SimpleNamespace(FLOAT="FLOAT", HALF="HALF")
BuilderFlag = NetworkDefinitionCreationFlag = OnnxParser = MagicMock()


def network(moving, fixed, gain=GAIN):
    return np.stack([gain * (moving - fixed)] * 3)


def at(address, *shape):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), shape)


class ILogger:
    Severity = SimpleNamespace(ERROR=1)


def Builder(logger):
    builder = MagicMock()
    builder.create_builder_config().create_timing_cache().serialize.return_value = b"timings"
    builder.build_serialized_network.return_value = json.dumps(GAIN + faults.gain).encode()
    return builder


class Runtime:
    """Also its own engine and execution context."""

    def __init__(self, logger):
        self.addresses, self.launched = {}, []

    def deserialize_cuda_engine(self, plan):
        self.gain = json.loads(plan)
        return self

    def get_tensor_shape(self, name):
        return (1, 3 if name == "displacement" else 1, *SHAPE)

    def get_tensor_dtype(self, name):
        return DataType.HALF if name == faults.half_tensor else DataType.FLOAT

    def create_execution_context(self):
        return self

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        moving, fixed, out = (self.addresses[name] for name in ("moving", "fixed", "displacement"))

        @ctypes.CFUNCTYPE(None)
        def work():  # its addresses are frozen, as a captured kernel's are
            at(out, 3, *SHAPE)[:] = network(at(moving, *SHAPE), at(fixed, *SHAPE), self.gain + faults.gain)

        capturing = ctypes.c_int()
        driver.cuStreamIsCapturing(ctypes.c_void_p(stream), ctypes.byref(capturing))
        self.launched.append(work)
        return not (faults.capture and capturing.value) and driver.launch(ctypes.c_void_p(stream), work) == 0

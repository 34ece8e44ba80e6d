"""DLPack and the CUDA array interface, against torch's and numpy's own capsules. No GPU memory is touched."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hsganet.runtime.engine.exchange import DLPACK_CUDA, View, _tensor, to_dlpack

SHAPE = (1, 1, 4, 5, 6)


def test_a_torch_capsule_is_read_as_torch_describes_it():
    tensor = torch.zeros(4, 5, 6).permute(2, 0, 1)[1:]
    strides = tuple(4 * n for n in tensor.stride())
    assert View.from_dlpack(tensor.__dlpack__()) == View(tensor.data_ptr(), (5, 4, 5), strides, is_float32=True)
    assert not any(View.from_dlpack(tensor.to(dtype).__dlpack__()).is_float32 for dtype in (torch.half, torch.int32))


def test_our_capsule_is_shared_and_keeps_its_owner_until_the_consumer_lets_go():
    owner = np.arange(120, dtype=np.float32)
    alive, capsule = weakref.ref(owner), to_dlpack(owner.ctypes.data, SHAPE, 3, owner)
    assert (_tensor(capsule).device_type, _tensor(capsule).device_id) == (DLPACK_CUDA, 3)
    _tensor(capsule).device_type, _tensor(capsule).device_id = 1, 0  # where the memory really is
    tensor = torch.from_dlpack(capsule)
    assert tensor.data_ptr() == owner.ctypes.data
    del owner, capsule
    gc.collect()
    assert alive() is not None and tensor.shape == SHAPE and tensor.flatten().tolist() == list(range(120))
    del tensor
    gc.collect()
    assert alive() is None


def interface(**changes):
    face = {"version": 3, "data": (1024, False), "shape": (4, 5, 6), "typestr": "<f4"} | changes
    return SimpleNamespace(__cuda_array_interface__=face)


@pytest.mark.parametrize("changes", [{}, {"strides": (120, 24, 4)}, {"shape": SHAPE, "strides": (4, 4, 120, 24, 4)}])
def test_a_dense_array_is_accepted_with_its_stream(changes):
    view = View.of(interface(stream=7, **changes), "moving", 0)
    view.require("moving", SHAPE)
    assert (view.pointer, view.producer) == (1024, 7)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"typestr": "<f2"}, "another type"),
        ({"typestr": ">f4"}, "another type"),
        ({"shape": (6, 5, 4)}, "must be float32"),
        ({"shape": (2, 1, 4, 5, 6)}, "must be float32"),
        ({"strides": (4, 16, 80)}, "C order"),
        ({"data": (1028, False)}, "256 bytes"),
        ({"mask": object()}, "mask"),
    ],
)
def test_what_tensorrt_would_misread_is_refused(changes, cause):
    with pytest.raises(ValueError, match=cause):
        View.of(interface(**changes), "moving", 0).require("moving", SHAPE)


@pytest.mark.parametrize("host", [np.zeros(SHAPE, np.float32), torch.zeros(SHAPE)])
def test_host_arrays_are_refused(host):
    with pytest.raises(TypeError, match="not on a GPU"):
        View.of(host, "moving", 0)

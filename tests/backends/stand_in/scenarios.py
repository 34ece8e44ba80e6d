"""Run by test_engine_logic.py, in a process whose CUDA driver and `tensorrt` are the stand-ins beside this file."""

import ctypes
import gc
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tensorrt
from cuda.bindings import driver
from tensorrt import SHAPE, at, faults, network

from hsganet import kernels
from hsganet.runtime.backends import open_backend
from hsganet.runtime.engine import Engine, cuda
from hsganet.runtime.engine import build as engine_build
from hsganet.runtime.engine.build import build_plan
from hsganet.runtime.engine.exchange import View, array_interface
from hsganet.runtime.engine.plan import Plan
from hsganet.runtime.errors import InputError
from hsganet.runtime.onnx_file import OnnxFile
from hsganet.runtime.probe import ParityError, Probe

MOVING, FIXED = np.random.default_rng(0).random((2, *SHAPE), np.float32)


def counter(name):
    gc.collect()
    return ctypes.c_int.in_dll(tensorrt.driver, name).value


def on_device(array):
    memory = np.empty(array.size + 64, np.float32)
    host = memory[-memory.ctypes.data % 256 // 4 :][: array.size].reshape(array.shape)
    host[:] = array
    return SimpleNamespace(host=host, __cuda_array_interface__=array_interface(host.ctypes.data, array.shape))


@pytest.fixture(scope="module", autouse=True)
def requested_architectures():
    """Replace the first-use build of the CUDA kernels with a list of its `sm` arguments."""
    requests = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels.cuda, "ensure_kernel_library", requests.append)
        patch.setattr(engine_build, "ensure_kernel_library", requests.append)
        yield requests


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A real export, with the stand-in's answer for a probe."""
    source, path = Path(os.environ["MODEL"]), tmp_path_factory.mktemp("model") / "model.onnx"
    graph = onnx.load(source)
    description = replace(OnnxFile.read(source).description, probe=Probe.record(network, SHAPE))
    onnx.helper.set_model_props(graph, description.to_metadata())
    onnx.save(graph, path)
    return path


@pytest.fixture(scope="module")
def built(model):
    return build_plan(model, model.with_name("engine.plan"), plugins=False)[0]


@pytest.fixture
def plan(built):
    built.write_manifest()
    yield built.path
    faults.gain, faults.capture, faults.half_tensor = 0, False, None
    assert cuda.current_device() is None, "a context was left current"


def test_an_engine_that_is_off_is_not_written(model, plan, tmp_path):
    assert Plan.read(plan).checked_on == ("Stand-in",)
    faults.gain = 2
    with pytest.raises(ParityError, match="nothing was written"):
        build_plan(model, tmp_path / "engine.plan", plugins=False)
    assert not list(tmp_path.iterdir())


def test_a_plan_takes_its_probe_on_each_new_kind_of_gpu(plan):
    replace(Plan.read(plan), checked_on=("Another",)).write_manifest()
    faults.gain = 2
    with pytest.raises(ParityError, match=r"fails its probe on Stand-in.*hsg-build"):
        Engine.load(plan)
    faults.gain = 0
    Engine.load(plan)
    assert Plan.read(plan).checked_on == ("Another", "Stand-in")


@pytest.mark.parametrize("name", ["moving", "fixed", "displacement"])
def test_an_engine_with_a_float16_tensor_is_refused(plan, name):
    faults.half_tensor = name
    with pytest.raises(InputError, match=f"'{name}' has type HALF, expected float32.*hsg-build"):
        Engine.load(plan)


def test_building_and_loading_request_the_kernels_for_the_gpu(model, tmp_path, requested_architectures):
    requested_architectures.clear()
    open_backend(build_plan(model, tmp_path / "engine.plan", device="cuda:1", plugins=False)[0].path, device="cuda:1")
    assert requested_architectures == [86, 86]


def test_a_foreign_plan_never_reaches_tensorrt(plan, monkeypatch):
    monkeypatch.delattr(tensorrt, "Runtime")
    with pytest.raises(InputError, match=r"is SM 86.*hsg-build.*--device cuda:1"):
        open_backend(plan, device="cuda:1")
    with cuda.Context(1).current(), pytest.raises(InputError, match="is SM 86"):
        Engine.load(plan)  # it follows the caller's context
    with pytest.raises(InputError, match="no GPU cuda:2"):
        open_backend(plan, device="cuda:2")
    replace(Plan.read(plan), version="9.9").write_manifest()
    with pytest.raises(InputError, match=r"tensorrt 9\.9.*hsg-build"):
        open_backend(plan)


@pytest.mark.parametrize("capturable", [True, False])
def test_host_arrays_reuse_their_buffers_and_one_graph(plan, capturable):
    faults.capture, idle, launches = not capturable, counter("alive"), counter("graph_launches")
    backend = open_backend(plan)
    results = [backend.predict(MOVING * n, FIXED) for n in range(2)]
    busy = counter("alive")
    results += [backend.predict(MOVING * n, FIXED) for n in range(2, 4)]
    for n, result in enumerate(results):
        np.testing.assert_array_equal(result, network(MOVING * n, FIXED))
    assert (counter("alive"), counter("graph_launches") - launches) == (busy, 3 * capturable)
    del backend
    assert counter("alive") == idle


def test_a_graph_is_never_replayed_on_other_arrays(plan):
    arrays, out = [on_device(MOVING), on_device(FIXED)], on_device(np.zeros((3, *SHAPE)))
    arrays[0].__cuda_array_interface__["stream"] = 2
    with Engine.load(plan) as engine:
        for first, second in [(0, 1)] * 3 + [(1, 0)] * 3 + [(0, 1)]:
            out.host[:] = 0
            assert engine(arrays[first], arrays[second], out=out) is out
            np.testing.assert_array_equal(out.host, network(arrays[first].host, arrays[second].host))
    with pytest.raises(ValueError, match="closed"):
        engine(*arrays)


def test_a_new_result_outlives_the_engine_and_is_then_freed(plan):
    idle, arrays = counter("alive"), [on_device(MOVING), on_device(FIXED)]
    with Engine.load(plan) as engine:
        result = engine(*arrays)
        assert engine(*arrays[::-1], out=engine(*arrays)).pointer != result.pointer
    capsule = result.__dlpack__(stream=1)
    assert View.from_dlpack(capsule).pointer == result.__cuda_array_interface__["data"][0]
    del result
    np.testing.assert_array_equal(at(View.from_dlpack(capsule).pointer, 3, *SHAPE), network(MOVING, FIXED))
    assert counter("alive") > idle
    del capsule
    assert counter("alive") == idle


def test_it_joins_the_callers_own_capture(plan):
    moving, fixed, out = on_device(MOVING), on_device(FIXED), on_device(np.zeros((3, *SHAPE)))
    context = cuda.Context(0)
    with Engine.load(plan) as engine, context.current():
        stream = int(cuda.call(driver.cuStreamCreate, 0))
        engine(moving, fixed, out, stream)
        out.host[:] = 0
        graph = cuda.Graph(context, lambda stream: engine(moving, fixed, out, stream) is out, stream)
        assert not out.host.any()
        graph.launch(stream)
    np.testing.assert_array_equal(out.host, network(MOVING, FIXED))


def test_inputs_prepared_on_the_gpu_are_used_where_they_lie(plan):
    def resident(array):
        memory = on_device(array)
        return SimpleNamespace(host=memory.host, pointer=memory.host.ctypes.data, shape=array.shape, gpu=gpu)

    gpu = SimpleNamespace(name="cuda:0", resident=lambda shape: resident(np.zeros(shape, np.float32)))
    prepared = SimpleNamespace(moving=resident(MOVING), fixed=resident(FIXED), fixed_scan=SimpleNamespace(device=gpu))
    np.testing.assert_array_equal(open_backend(plan).predict_prepared(prepared).host, network(MOVING, FIXED))

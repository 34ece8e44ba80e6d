"""The TensorRT backend and its example. With no GPU they are compiled, linked, and run as far as their refusals."""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from embedding_helpers import STRICT, bare

from benchmarks import embedded
from hsganet.runtime.backends import BUNDLED
from hsganet.runtime.engine.plan import TENSORRT, Plan
from hsganet.runtime.gpu import gpus
from hsganet.runtime.onnx_file import OnnxFile

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gpu_prefix():
    """Without OpenVINO, which shows that it too is optional."""
    root = os.environ.get("TENSORRT_ROOT") or pytest.skip("needs TensorRT's headers: set TENSORRT_ROOT")
    options = [f"-DTENSORRT_ROOT={root}", f"-DCMAKE_CUDA_ARCHITECTURES={gpus()[0].sm if gpus() else 89}-real"]
    if not any(Path(root).glob("lib*/libnvinfer.so")):  # the lean runtime has every function that we call
        [lean] = Path(find_spec("tensorrt_lean_libs").origin).parent.glob("libnvinfer_lean.so.*")
        options.append(f"-DTENSORRT_LIBRARY={lean}")
    backends = "-DHSG_WITH_TENSORRT=ON", "-DHSG_WITH_OPENVINO=OFF"
    return embedded.install("tensorrt", "-DCMAKE_BUILD_TYPE=None", *backends, *options)


@pytest.fixture(scope="module")
def example(gpu_prefix):
    return embedded.build_against(gpu_prefix, "examples/tensorrt", STRICT) / "register_on_gpu"


@pytest.fixture
def plan(tmp_path):
    """The files of a plan, around bytes that must never reach TensorRT."""
    description = OnnxFile.read(BUNDLED).description
    plan = Plan(tmp_path / "engine.plan", bytes(1000), description, "model.onnx", TENSORRT, "11.4.0.106", 89)
    plan.path.write_bytes(plan.content)
    plan.write_manifest()
    return plan.path


def refusal(example, model):
    done = bare(example, model)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


def test_cuda_stays_inside_the_library(gpu_prefix):
    [library] = gpu_prefix.glob("lib*/libhsganet.so")
    exported = embedded.run("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    assert exported and all(name.lower().startswith(("hsg_", "hsganet_")) for name in exported)
    assert not re.search("openvino|libcudart|libcuda\\.|not found", embedded.run("ldd", "-r", library))


def test_a_cut_plan_is_refused_with_the_command_that_rebuilds_it(example, plan):
    plan.write_bytes(bytes(999))
    assert re.fullmatch(rf"{plan}: is cut short .*`hsg-build model.onnx -o {plan}`\n", refusal(example, plan))


def test_an_onnx_file_needs_the_backend_that_was_left_out(example):
    assert "HSG_WITH_OPENVINO=ON" in refusal(example, BUNDLED)


@pytest.mark.skipif(bool(gpus()), reason="checks what is said where there is no GPU")
def test_a_plan_without_a_gpu_says_so(example, plan):
    assert re.fullmatch(rf"{plan}: .*no GPU.*\n", refusal(example, plan))


@pytest.mark.skipif(not gpus(), reason="needs a GPU, and TensorRT's libraries under TENSORRT_ROOT")
def test_the_example_registers_on_a_gpu(example, tmp_path):
    embedded.run(Path(sys.executable).with_name("hsg-build"), "-o", tmp_path / "engine.plan")
    assert "after" in embedded.run(example, tmp_path / "engine.plan")

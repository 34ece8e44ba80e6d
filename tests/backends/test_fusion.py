"""Graphs as OpenVINO runs them with our kernels, against the same graphs in ONNX Runtime."""

import os
import subprocess
import sys
import textwrap
from collections import Counter
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

from hsganet.export import functions
from hsganet.kernels import KernelError
from hsganet.kernels.model_files import fuse_for_cpu, run_step
from hsganet.runtime.backends import open_backend
from hsganet.runtime.backends.openvino import _compile
from hsganet.runtime.backends.openvino_steps import HsgStep, steps_released_with

CONV = "Conv<pads = [1, 1, 1, 1, 1, 1]>"
DOUBLE = 'Resize<mode = "linear">'
HALVE = "AveragePool<kernel_shape = [2, 2, 2], strides = [2, 2, 2]>"


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)


class Case:
    """A graph whose output is y. Its inputs and weights are random, and given by their shapes."""

    def __init__(self, body, inputs, **weights):
        random = np.random.default_rng(0)
        self.inputs = {name: random.normal(0.5, size=shape).astype(np.float32) for name, shape in inputs.items()}
        arguments = ", ".join(f"float{list(map(int, shape))} {name}" for name, shape in inputs.items())
        model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": {functions.OPSET}, "hsg": 1]>
            case({arguments}) => (float[?, ?, ?, ?, ?] y)
            <float[5] twice = {{1, 1, 2, 2, 2}}, float[5] more = {{1, 1, 2.1, 2, 2}},
             int64[1] channels = {{1}}, float two = {{2}}>
            {{ {body} }}""")
        for name, shape in weights.items():
            values = random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
            model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
        model.functions.extend([functions.instance_norm(), functions.warp(), functions.max_relative([3, 3, 3])])
        self.content = onnx.shape_inference.infer_shapes(model, data_prop=True).SerializeToString()

    def ours(self, threads=2):
        with steps_released_with(self):
            self.compiled, _ = _compile(SimpleNamespace(content=self.content, path="case"), threads)
        return self.compiled(self.inputs)[0]

    def check(self, steps=None):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        [expected] = onnxruntime.InferenceSession(self.content, options).run(None, self.inputs)
        np.testing.assert_allclose(self.ours(), expected, atol=1e-4)
        layers = Counter(
            op.get_rt_info()["layerType"].astype(str) for op in self.compiled.get_runtime_model().get_ops()
        )
        assert steps in (None, layers["Reference"])
        return layers


@pytest.mark.parametrize("isa", ["portable", "avx2", "best"])
def test_convolutions_of_random_sizes(isa, monkeypatch):
    monkeypatch.setenv("HSG_ISA", isa)
    random = np.random.default_rng(1)
    for _ in range(25):
        batch, inputs, outputs = random.choice([1, 2]), *random.choice([1, 2, 3, 4, 5, 8, 16, 17, 24, 40], 2)
        shape = [*random.integers(1, 11, 2), random.choice([1, 2, 3, 7, 55, 56, 57, 58, 113])]
        body = f"c = {CONV}(x, w, b) y = LeakyRelu<alpha = 0.3>(c)"
        Case(body, {"x": (batch, inputs, *shape)}, w=(outputs, inputs, 3, 3, 3), b=(outputs,)).check(steps=1)


@pytest.mark.parametrize("isa", ["portable", "best"])
def test_a_convolution_joins_and_upsamples_its_inputs(isa, monkeypatch):
    monkeypatch.setenv("HSG_ISA", isa)
    random = np.random.default_rng(2)
    for n in range(16):
        coarse, fine = random.choice([1, 3, 5, 16, 32], 2)
        shape = np.array([*random.integers(1, 6, 2), random.choice([1, 2, 3, 28, 29, 30, 57])])
        body = f"u = {DOUBLE}(a, , twice) j = Concat<axis = 1>({'u, b' if n % 2 else 'b, u'}) y = {CONV}(j, w)"
        inputs = {"a": (1, coarse, *shape), "b": (1, fine, *2 * shape)}
        assert not Case(body, inputs, w=(8, coarse + fine, 3, 3, 3)).check(steps=1)["Concat"]


def u_net(batch=1):
    """Its first norm is read by a pooling, a join and a sum, and its second by an upsampling."""
    body = f"""
        c1 = {CONV}(x, w1) r1 = LeakyRelu(c1) n1 = hsg.InstanceNorm<epsilon = 0.1>(r1, scale, shift)
        p = {HALVE}(n1) c2 = {CONV}(p, w2) n2 = hsg.InstanceNorm<epsilon = 1e-5>(c2, shift, scale)
        u = {DOUBLE}(n2, , twice) j = Concat<axis = 1>(u, n1) c3 = {CONV}(j, w3) y = Add(c3, n1)"""
    kernels = {f"w{n}": (12, inputs, 3, 3, 3) for n, inputs in enumerate((2, 12, 24), 1)}
    return Case(body, {"x": (batch, 2, 10, 14, 62)}, scale=(12,), shift=(12,), **kernels)


def test_instance_norms_are_applied_by_their_readers():
    assert not u_net().check(steps=4)["Reduce"]
    u_net(batch=2).check()


def test_an_instance_norm_is_exact_around_a_large_mean():
    body = f"c = {CONV}(x, w, b) y = hsg.InstanceNorm<epsilon = 1e-5>(c, scale, scale)"
    case = Case(body, {"x": (1, 2, 9, 9, 70), "b": (4,)}, w=(4, 2, 3, 3, 3), scale=(4,))
    expected = case.ours()
    case.inputs["b"] += 100
    np.testing.assert_allclose(case.ours(), expected, atol=1e-4)


def test_the_answer_is_the_same_on_any_number_of_threads():
    for threads in (2, 5):
        np.testing.assert_array_equal(u_net().ours(threads), u_net().ours(1))


@pytest.mark.parametrize("shape", [(2, 3, 1, 4, 5), (2, 8, 3, 1, 2), (1, 5, 2, 3, 1)])
def test_rescaling(shape):
    Case(f"u = {DOUBLE}(x, , twice) y = {HALVE}(u)", {"x": shape}).check(steps=1 + (shape[1] > 3))
    Case(f"y = {DOUBLE}(x, , twice)", {"x": shape}).check(steps=1)


@pytest.mark.parametrize("channels", [1, 3, 5, 16])
@pytest.mark.parametrize("length", [5, 37])
def test_our_operators(channels, length):
    inputs = {"x": (2, channels, 5, 9, 20), "d": (2, 3, 4, 7, length)}
    Case("w = hsg.Warp(x, d) y = hsg.MaxRelative<k = 5>(w)", inputs).check(steps=2)


@pytest.mark.parametrize(("inputs", "outputs"), [(8, 16), (16, 24), (5, 7), (40, 2)])
def test_standard_operators_between_our_kernels(inputs, outputs):
    body = f"""
        c = {CONV}(x, w) t = Tanh(c) s = Pow(t, two) m = ReduceMean(s, channels) d = Div(t, m) e = Mul(d, m)
        j = Concat<axis = 1>(e, other) p = Conv(j, w1, b) g = Gelu(p) q = Conv(g, w2) y = Add(q, g)"""
    weights = {"w": (inputs, 2, 3, 3, 3), "w1": (outputs, inputs + 4, 1, 1, 1), "w2": (outputs, outputs, 1, 1, 1)}
    Case(body, {"x": (2, 2, 5, 6, 7), "other": (2, 4, 5, 6, 7)}, b=(outputs,), **weights).check()


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv(x, w)",
        "y = Conv<pads = [1, 1, 1, 1, 1, 1], strides = [2, 2, 2]>(x, w)",
        "y = Conv<pads = [2, 2, 2, 2, 2, 2], dilations = [2, 2, 2]>(x, w)",
        "y = Conv<pads = [2, 1, 1, 0, 1, 1]>(x, w)",
        "y = Conv<pads = [1, 1, 1, 1, 1, 1], group = 2>(x, half)",
        "y = Resize(x, , twice)",
        f"y = {DOUBLE}(x, , more)",
        'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , twice)',
    ],
)
def test_what_only_resembles_a_kernel_is_left_alone(body):
    Case(body, {"x": (1, 8, 6, 6, 6)}, w=(8, 8, 3, 3, 3), half=(8, 4, 3, 3, 3)).check(steps=0)


def test_a_result_that_is_read_twice_keeps_its_own_values():
    Case(f"c = {CONV}(x, w) r = LeakyRelu(c) y = Sub(r, c)", {"x": (1, 4, 5, 5, 5)}, w=(4, 4, 3, 3, 3)).check(steps=1)


def test_a_step_refuses_tensors_of_another_size():
    case = Case(f"y = {DOUBLE}(x, , twice)", {"x": (1, 1, 2, 2, 2)})
    step = onnx.load_from_string(fuse_for_cpu(case.content, 1)).graph.node[0].attribute[0].t.raw_data
    x, y = np.ones(8, np.float32), np.zeros(64, np.float32)
    run_step(step, [x, y])
    assert (y == 1).all()
    for bad in ((step, [x, y[1:]]), (step, [x]), (step[1:], [x, y])):
        with pytest.raises(KernelError, match="don't fit"):
            run_step(*bad)


def test_a_model_that_is_dropped_lets_go_of_its_graph(small_paper, monkeypatch):
    steps, initialise = [], HsgStep.__init__
    monkeypatch.setattr(HsgStep, "__init__", lambda step, inputs=None: initialise(step, inputs) or steps.append(step))
    backend = open_backend(small_paper[1])
    assert any(step.get_input_size() for step in steps)
    del backend
    assert not any(step.get_input_size() for step in steps)


def in_a_process(model, body):
    """Of its own, since OpenVINO leaves a freed signal stack on a thread that drops its cores out of order."""
    start = "import os, signal, sys, threading\nfrom hsganet.runtime.backends import open_backend\n"
    subprocess.run([sys.executable, "-c", start + textwrap.dedent(body), model], check=True, timeout=120)


def test_ctrl_c_while_loading_or_running_is_a_keyboard_interrupt(small_paper):
    body = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        backend = open_backend(sys.argv[1])
        for work in 8 * [backend.self_test, lambda: open_backend(sys.argv[1])]:
            try:
                threading.Timer(0.03, os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    work()
            except KeyboardInterrupt:
                pass
        assert backend.self_test().passed"""
    in_a_process(small_paper[1], body)


def test_a_loaded_model_still_runs_after_a_fork(small_paper):
    body = """
        backend = open_backend(sys.argv[1])
        backend.self_test()
        if not os.fork():
            signal.alarm(60)
            os._exit(0 if backend.self_test().passed else 1)
        assert os.wait()[1] == 0"""
    in_a_process(small_paper[1], body)


def test_a_step_that_runs_out_of_memory_says_so(small_paper, monkeypatch):
    backend = open_backend(small_paper[1])
    monkeypatch.setattr("hsganet.runtime.backends.openvino_steps.run_step", Mock(side_effect=MemoryError("none")))
    with pytest.raises(MemoryError):
        backend.self_test()

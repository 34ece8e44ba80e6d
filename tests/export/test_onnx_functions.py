"""The function bodies against the paper's literal loop and PyTorch's 5-D sampler, in both CPU runtimes."""

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
import openvino
import pytest
import torch
import torch.nn.functional as F
from onnx import helper

from hsganet.export import functions
from hsganet.export.graph import trace
from hsganet.kernels.model_files import fuse_for_cpu


def one_call(function, inputs, **attributes):
    node = helper.make_node(function.name, list(inputs), ["y"], domain="hsg", **attributes)
    values = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name, x in inputs.items()]
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None] * 5)
    opsets = [helper.make_opsetid("", functions.OPSET), helper.make_opsetid("hsg", 1)]
    graph = helper.make_graph([node], "call", values, [output])
    return helper.make_model(graph, functions=[function], opset_imports=opsets, ir_version=10)


def in_onnxruntime(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


def inline(model):
    """No kernel stands in for a call whose output has no known shape."""
    return fuse_for_cpu(model.SerializeToString(), 1)


def in_openvino(model, inputs):
    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    return core.compile_model(core.read_model(inline(model)), "CPU", settings)(inputs)[0]


def algorithm_1(x, k):
    largest = np.zeros_like(x)
    for axis in (2, 3, 4):
        for shift in range(0, x.shape[axis], k):
            largest = np.maximum(largest, x - np.roll(x, shift, axis))
    return np.concatenate([x, largest], 1)


def max_relative_case(shape, k, spare=0):
    x = np.random.default_rng(k).normal(size=(2, 3, *shape)).astype(np.float32)
    function = functions.max_relative([functions.doublings(n, k) + spare for n in shape])
    return one_call(function, {"x": x}, k=k), x


@pytest.mark.parametrize("run", [in_onnxruntime, in_openvino])
@pytest.mark.parametrize(
    ("shape", "k", "spare"),
    [((8, 12, 4), 4, 0), ((5, 96, 112), 20, 0), ((7, 9, 1), 1, 0), ((3, 4, 5), 9, 0), ((10, 12, 14), 4, 2)],
)
def test_max_relative_is_the_papers_loop(run, shape, k, spare):
    model, x = max_relative_case(shape, k, spare)
    np.testing.assert_array_equal(run(model, {"x": x}), algorithm_1(x, k))


def test_max_relative_on_random_sizes():
    random = np.random.default_rng(0)
    for _ in range(25):
        k = int(random.integers(1, 12))
        model, x = max_relative_case(random.integers(1, 24, 3).tolist(), k, spare=int(random.integers(2)))
        np.testing.assert_array_equal(in_onnxruntime(model, {"x": x}), algorithm_1(x, k))


@pytest.mark.parametrize("run", [in_onnxruntime, in_openvino])
@pytest.mark.parametrize(("shape", "reach"), [((9, 7, 11), 0.5), ((9, 7, 11), 8), ((6, 5, 4), 1e9), ((2, 1, 3), 1)])
@pytest.mark.parametrize("more", [(0, 0, 0), (3, 1, 2)])
def test_warp_is_grid_sample_borders_included(run, shape, reach, more):
    random = np.random.default_rng(0)
    volume = random.random((2, 3, *np.add(shape, more)), np.float32)
    displacement = (reach * random.normal(size=(2, 3, *shape))).astype(np.float32)
    displacement[0, :, ::2] = displacement[0, :, ::2].round()  # exactly on a slice, and on the last one
    points = torch.tensor(np.indices(shape) + displacement.astype(float)).movedim(1, -1)
    grid = ((2 * points + 1) / torch.tensor(volume.shape[2:]) - 1).flip(-1)
    expected = F.grid_sample(torch.tensor(volume).double(), grid, padding_mode="border", align_corners=False)

    inputs = {"volume": volume, "displacement": displacement}
    np.testing.assert_allclose(run(one_call(functions.warp(), inputs), inputs), expected, atol=2e-5)


@pytest.mark.parametrize("run", [in_onnxruntime, in_openvino])
def test_instance_norm_stays_exact_over_millions_of_equal_voxels(run):
    x = np.full((1, 2, 96, 128, 160), 0.3, np.float32)
    x[..., 30:60, 40:80, 50:90] += np.random.default_rng(0).random((2, 30, 40, 40), np.float32)
    inputs = {"x": x, "scale": np.float32([1, 2]), "bias": np.float32([0, -1])}
    model = one_call(functions.instance_norm(), inputs, epsilon=1e-5)
    exact = {name: torch.tensor(value).double() for name, value in inputs.items()}
    expected = F.instance_norm(exact["x"], weight=exact["scale"], bias=exact["bias"])
    assert np.abs(run(model, inputs) - expected.numpy()).max() < 2e-4


def test_our_inliner_writes_what_onnx_does():
    model, _ = max_relative_case((5, 6, 7), 2)
    ours = onnx.load_from_string(inline(model))
    theirs = onnx.inliner.inline_local_functions(model)
    onnx.checker.check_model(ours, full_check=True)
    assert not ours.functions
    assert [(n.op_type, list(n.attribute)) for n in ours.graph.node] == [
        (n.op_type, list(n.attribute)) for n in theirs.graph.node
    ]


def test_a_group_norm_is_not_taken_for_an_instance_norm():
    class Network(torch.nn.GroupNorm):
        def forward(self, moving, fixed):
            return super().forward(torch.cat([moving, fixed, moving * fixed], 1))

    network, images = Network(1, 3).eval(), torch.rand(2, 1, 1, 4, 5, 6, generator=torch.manual_seed(0))
    found = in_openvino(trace(network, (4, 5, 6)), {"moving": images[0].numpy(), "fixed": images[1].numpy()})
    np.testing.assert_allclose(found, network(*images).detach(), atol=1e-5)

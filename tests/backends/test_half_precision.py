"""What a GPU is given to run, run here with real FP16 rounding."""

import numpy as np
import onnx
import pytest
import torch
from backend_cases import SMALL, real_pair, run_with_real_rounding

from hsganet.runtime.engine.graph import tensorrt_graph
from hsganet.runtime.errors import InputError
from hsganet.runtime.onnx_file import OnnxFile
from hsganet.training import checkpoint
from hsganet.training.backend import reference
from hsganet.training.inference import half_precision

HALF, SINGLE = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "plugins"])
def graph(request, preset):
    return tensorrt_graph(OnnxFile.read(preset[1]), plugins=request.param), request.param


def test_convolutions_are_half_and_coordinates_are_not(graph):
    model, plugins = graph
    onnx.checker.check_model(model, full_check=True)
    typed = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*typed.input, *typed.value_info, *typed.output)}
    types |= {tensor.name: tensor.data_type for tensor in typed.initializer}

    def read_by(*operators):
        return {types[name] for node in typed.node if node.op_type in operators for name in node.input}

    assert read_by("Conv", "MatMul") == {HALF}
    assert read_by("GridSample", "Floor", "Softmax", "InstanceNormalization", "LayerNormalization") == {SINGLE}
    assert {types[name] for name in ("moving", "fixed", "displacement")} == {SINGLE}
    ours = [node for node in typed.node if node.domain]
    assert not model.functions and bool(ours) == plugins
    for node in ours:
        assert onnx.helper.get_node_attr_value(node, "plugin_namespace") == b"hsg"
        assert node.op_type == "MaxRelative" or types[node.input[1]] == SINGLE


def test_the_tensorrt_graph_meets_parity_on_a_real_pair(data, preset, graph):
    pair = real_pair(data, preset[0], OnnxFile.read(preset[1]).description.shape)
    displacement = run_with_real_rounding(graph[0], *pair.inputs)
    assert np.abs(displacement - pair.answer).mean() > 2e-5, "too close for FP16 to have been used"
    pair.assert_parity(displacement)


def test_the_pytorch_gpu_network_meets_parity_on_a_real_pair(data, preset, monkeypatch):
    pool = torch.nn.functional.avg_pool3d  # only its CUDA kernel takes FP16, which it sums in FP32
    monkeypatch.setattr(
        torch.nn.functional, "avg_pool3d", lambda x, *sizes, **options: pool(x.float(), *sizes, **options).to(x.dtype)
    )
    pair = real_pair(data, preset[0], SMALL)
    displacement = reference(half_precision(checkpoint.load(preset[0]).network))(*pair.inputs)
    assert displacement.dtype == np.float32
    pair.assert_parity(displacement)


def test_a_tensor_too_large_for_tensorrt_is_refused(small_paper, tmp_path):
    model = onnx.load(small_paper[1])
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("large", SINGLE, [1, 48, 352, 352, 368]))
    onnx.save(model, tmp_path / "large.onnx")
    with pytest.raises(InputError, match="smaller --shape"):
        tensorrt_graph(OnnxFile.read(tmp_path / "large.onnx"), plugins=False)

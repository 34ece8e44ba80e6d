"""Models, real pairs and an FP16 interpreter for the backends' tests."""

import collections
import functools

import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from onnx import helper, numpy_helper

from hsganet import kernels
from hsganet.runtime.gpu import gpus
from hsganet.runtime.images import load_label_volume, load_volume
from hsganet.runtime.phantom import phantom_pair
from hsganet.runtime.probe import parity
from hsganet.training import checkpoint, ops
from hsganet.training.backend import reference
from hsganet.training.metrics import dice
from hsganet.training.presets import build_network
from hsganet.training.subjects import read_structures

SMALL = (32, 48, 48)
without_a_gpu = pytest.mark.skipif(bool(gpus()), reason="checks what is said where there is no GPU")


def moving_paper_checkpoint(folder, shape):
    """An untrained `paper` network, with its head scaled up until it moves 3 voxels on average."""
    torch.manual_seed(0)
    network, pair = build_network("paper").eval(), phantom_pair(SMALL)
    lengths = np.linalg.norm(reference(network)(pair.moving, pair.fixed), axis=0)
    network.head.weight.data *= 3 / lengths[pair.fixed > 0].mean()
    checkpoint.save(folder / "paper.pt", checkpoint.Checkpoint(network, "paper", {}, shape, {}))
    return folder / "paper.pt"


def refusal(command, *arguments):
    """The one line with which `command` exits 2."""
    result = CliRunner().invoke(command, list(map(str, arguments)))
    assert result.exit_code == 2, (result.output, result.exception)
    [line] = result.stderr.splitlines()
    return line


class RealPair:
    """Two validation scans as a network's inputs, with FP32 PyTorch's answer to them."""

    def __init__(self, data, source, shape):
        folder = data / "miccai2012"
        network = checkpoint.load(source).network
        self.prepared, self._labels, self._count = _prepare(folder, shape, network.fitted)
        self.inputs = self.prepared.moving, self.prepared.fixed
        self.answer = reference(network)(*self.inputs)
        self._dice = self.dice(self.answer)

    def dice(self, displacement):
        warped = kernels.resample(self._labels[0], kernels.finish(self.prepared, displacement).field, nearest=True)
        return np.nanmean(dice(warped, self._labels[1].data, self._count))

    def assert_parity(self, displacement):
        result, gap = parity(self.answer, displacement, self.prepared.fixed), self.dice(displacement) - self._dice
        print(f"moves {result.displacement:.2f} voxels; {result}; Dice {self._dice:.4f} {gap:+.5f}")
        assert result.passed, result
        assert abs(gap) <= 0.001


@functools.lru_cache(2)
def _prepare(folder, shape, fitted):
    structures = read_structures(folder / "structures28.csv")
    scans = [load_volume(folder / f"{subject}_SS.nii.gz") for subject in (1009, 1015)]
    labels = [load_label_volume(folder / f"{subject}_glm.nii.gz") for subject in (1009, 1015)]
    table = structures.index(np.arange(256))
    merged = [kernels.Volume(table[volume.data.astype(np.uint8)], volume.affine) for volume in labels]
    return kernels.prepare(*scans, shape, fitted=fitted), merged, len(structures.names)


real_pair = functools.lru_cache(2)(RealPair)


def run_with_real_rounding(model, moving, fixed):
    """Run `model` a node at a time, so that each FP16 tensor really is an array of float16.

    Given the whole graph, ONNX Runtime's CPU provider would widen it to FP32 and drop the rounding between nodes.
    A plugin node is run by the PyTorch operator over the same kernel.
    """
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values |= {"moving": moving[None, None], "fixed": fixed[None, None]}
    readers = collections.Counter(name for node in model.graph.node for name in node.input)
    for node in model.graph.node:
        inputs = {name: values[name] for name in node.input if name}
        values.update(zip(node.output, _plugin(node, values) if node.domain else _standard(node, inputs), strict=True))
        readers.subtract(node.input)
        for name in inputs:
            if not readers[name]:
                del values[name]
    return values["displacement"][0]


def _standard(node, inputs):
    typed = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in inputs.items()
    ]
    graph = helper.make_graph([node], "node", typed, list(map(helper.make_empty_tensor_value_info, node.output)))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level, options.enable_cpu_mem_arena = 1, 3, False
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def _plugin(node, values):
    tensors = [torch.tensor(values[name]) for name in node.input]
    if node.op_type == "MaxRelative":
        return [ops.max_relative(*tensors, helper.get_node_attr_value(node, "k")).contiguous().numpy()]
    assert tensors[1].dtype == torch.float32
    return [ops.warp(*tensors).contiguous().numpy()]

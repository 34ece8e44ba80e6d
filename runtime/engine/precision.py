"""Writes half precision into a graph, since TensorRT is strongly typed.

Convolutions and the features between them become FP16. Fields, coordinates and statistics stay FP32: an FP16
coordinate near 200 moves in steps of an eighth of a voxel.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

HALF, SINGLE = TensorProto.FLOAT16, TensorProto.FLOAT

_PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Gemm"}
_NORMALISATIONS = {"InstanceNormalization", "LayerNormalization", "GroupNormalization"}
_STATISTICS = {"Softmax", "ReduceSum", "ReduceMean", "ReduceL2", "GlobalAveragePool"}
#: Operators whose inputs after the first have types of their own.
_FIRST_INPUT_ONLY = {"Resize", "Warp"}


def to_half(graph: onnx.GraphProto, half_warp: bool) -> None:
    """Retype `graph` in place; its inputs and output stay FP32. `half_warp` says that Warp can read FP16 values."""
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == SINGLE}
    floats = {
        v.name for v in (*graph.input, *graph.value_info, *graph.output) if v.type.tensor_type.elem_type == SINGLE
    }
    fields = _fields(graph)
    # The type that each tensor asks of the operators that read it, and its name in each type that it exists in.
    kind = {value.name: SINGLE for value in graph.input}
    names: dict[tuple[str, int], str] = {(name, SINGLE): name for name in (*kind, *weights)}
    nodes: list[onnx.NodeProto] = []

    def as_type(name: str, wanted: int) -> str:
        if (name, wanted) not in names:
            names[name, wanted] = new = f"{name}.{'fp16' if wanted == HALF else 'fp32'}"
            if name in weights:
                graph.initializer.append(
                    numpy_helper.from_array(numpy_helper.to_array(weights[name]).astype(np.half), new)
                )
            else:
                nodes.append(helper.make_node("Cast", [name], [new], name=new, to=wanted))
        return names[name, wanted]

    for node in graph.node:
        op, result = node.op_type, node.output[0]
        operands = node.input[: 1 if op in _FIRST_INPUT_ONLY else None]
        if result not in floats:
            nodes.append(node)
            continue
        single = result in fields or op in _STATISTICS or any(kind.get(name) == SINGLE for name in operands)
        given = SINGLE if single else HALF
        if op in _PRODUCTS:
            computed, given = HALF, SINGLE if result in fields else HALF
        elif op in _NORMALISATIONS or (op == "Warp" and not half_warp):
            computed = SINGLE
        else:
            computed = given
        for index, name in enumerate(node.input):
            if name in kind or name in weights:
                node.input[index] = as_type(name, computed if index < len(operands) else SINGLE)
        nodes.append(node)
        for name in node.output:
            kind[name], names[name, computed] = given, name

    output = graph.output[0].name
    if (output, HALF) in names:  # the last operator is a head, and the output keeps its name
        nodes[-1].output[0] = f"{output}.fp16"
        nodes.append(helper.make_node("Cast", [f"{output}.fp16"], [output], name=f"{output}.fp32", to=SINGLE))
    for value in graph.value_info:
        if names.get((value.name, HALF)) == value.name:
            value.type.tensor_type.elem_type = HALF
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:]
    graph.node.extend(copies)


def _fields(graph: onnx.GraphProto) -> set[str]:
    """Every tensor between a head's output and a Warp's displacement or the graph's output."""
    fields = {graph.output[0].name}
    for node in reversed(graph.node):
        if node.op_type == "Warp":
            fields.add(node.input[1])
        if node.op_type not in _PRODUCTS and not fields.isdisjoint(node.output):
            fields.update(node.input)
    return fields

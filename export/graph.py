"""A network as an ONNX graph in which our operators are calls of functions."""

import logging
import warnings

import numpy as np
import onnx
import onnx_ir as ir
import onnxscript
import torch
from onnx.defs import OpSchema
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from hsganet.export import functions
from hsganet.runtime.description import INPUTS, OUTPUT
from hsganet.runtime.phantom import Shape
from hsganet.training import ops  # noqa: F401 - it registers torch.ops.hsg


def _operator(name: str, inputs: list[str], integers: list[str]) -> onnxscript.values.Op:
    schema = OpSchema(
        name,
        functions.DOMAIN,
        1,
        inputs=[OpSchema.FormalParameter(tensor, "T") for tensor in inputs],
        outputs=[OpSchema.FormalParameter("y", "T")],
        type_constraints=[("T", ["tensor(float)"], "")],
        attributes=[OpSchema.Attribute(integer, OpSchema.AttrType.INT) for integer in integers],
    )
    return onnxscript.values.Op(onnxscript.values.Opset(functions.DOMAIN, 1), name, schema)


def _max_relative(x: ir.Value, k: int) -> ir.Value:
    return _operator("MaxRelative", ["x"], ["k"])(x, k=k)


def _warp(volume: ir.Value, displacement: ir.Value) -> ir.Value:
    return _operator("Warp", ["volume", "displacement"], [])(volume, displacement)


def trace(network: torch.nn.Module, shape: Shape) -> onnx.ModelProto:
    """The graph of `network` on a grid of `shape`, in FP32 and with BatchNorm folded into the convolutions."""
    for name in ("torch.onnx", "onnxscript"):  # they warn of optional packages and of constants left unfolded
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning), torch.no_grad():
        program = torch.onnx.export(
            network,
            tuple(torch.empty(1, 1, *shape) for _ in INPUTS),
            input_names=INPUTS,
            output_names=[OUTPUT],
            opset_version=functions.OPSET,
            custom_translation_table={
                torch.ops.hsg.max_relative.default: _max_relative,
                torch.ops.hsg.warp.default: _warp,
            },
            verbose=False,
        )
    assert program is not None
    # The exporter's notes hold stack traces, and with them the paths of this machine.
    ClearMetadataAndDocStringPass()(program.model)
    model = ir.to_proto(program.model)
    _add_functions(model)
    return model


def _add_functions(model: onnx.ModelProto) -> None:
    sides = {
        value.name: [d.dim_value for d in value.type.tensor_type.shape.dim[2:]] for value in model.graph.value_info
    }
    depths = [[0, 0, 0]]
    for node in model.graph.node:
        if node.op_type == "MaxRelative":
            k = onnx.helper.get_node_attr_value(node, "k")
            depths.append([functions.doublings(n, k) for n in sides[node.output[0]]])
        elif node.op_type == "InstanceNormalization" and len(sides[node.output[0]]) == 3:  # not a GroupNorm's
            node.domain, node.op_type = functions.DOMAIN, "InstanceNorm"
    called = {node.op_type for node in model.graph.node if node.domain == functions.DOMAIN}
    known = (functions.max_relative(np.max(depths, axis=0).tolist()), functions.warp(), functions.instance_norm())
    model.functions.extend(function for function in known if function.name in called)
    if all(opset.domain != functions.DOMAIN for opset in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid(functions.DOMAIN, 1))

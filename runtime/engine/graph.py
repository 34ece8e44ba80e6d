"""From an exported model to the graph that TensorRT parses."""

import logging
import math

import onnx
import onnx.inliner
import onnxscript.optimizer

from hsganet.runtime.engine.precision import to_half
from hsganet.runtime.errors import InputError
from hsganet.runtime.onnx_file import OnnxFile

PLUGIN_NAMESPACE, PLUGIN_VERSION = "hsg", "1"
_MAX_ELEMENTS = 2**31 - 1  # of a convolution's tensor in TensorRT 10; the RTX builder doesn't check


def tensorrt_graph(file: OnnxFile, plugins: bool) -> onnx.ModelProto:
    """The model in mixed precision, with our operators as plugin nodes or else as their bodies."""
    model = onnx.load_from_string(file.content)
    largest = max(math.prod(d.dim_value for d in v.type.tensor_type.shape.dim) for v in model.graph.value_info)
    if largest > _MAX_ELEMENTS:
        raise InputError(
            f"{file.path}: has a tensor of {largest:,} elements, and TensorRT takes {_MAX_ELEMENTS:,}; "
            "export it with a smaller --shape"
        )
    for node in model.graph.node:
        if node.op_type == "InstanceNorm":  # TensorRT's own layer is one fused kernel, and a GPU sums in a tree
            node.domain, node.op_type = "", "InstanceNormalization"
    to_half(model.graph, half_warp=plugins)
    if plugins:
        for node in model.graph.node:
            if node.domain:
                node.attribute.append(onnx.helper.make_attribute("plugin_namespace", PLUGIN_NAMESPACE))
                node.attribute.append(onnx.helper.make_attribute("plugin_version", PLUGIN_VERSION))
        del model.functions[:]  # the parser would prefer a function to a plugin of the same name
    else:
        model = onnx.shape_inference.infer_shapes(model)
        model = onnx.inliner.inline_local_functions(model)
        # The bodies work out their indices from their inputs' shapes. Folded, they leave TensorRT a static graph.
        logging.getLogger("onnxscript").setLevel(logging.ERROR)  # it warns of each constant left unfolded
        onnxscript.optimizer.fold_constants(model, onnx_shape_inference=True)
    onnxscript.optimizer.remove_unused_nodes(model)
    return model

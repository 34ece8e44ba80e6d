"""The operator through which OpenVINO calls our CPU kernels. kernels/model/fusion.h puts it into a model."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hsganet.kernels.model_files import run_step, step_shapes
from hsganet.runtime.backends.openvino_import import ov

_loading = threading.Lock()
_made: list["HsgStep"] = []


class HsgStep(ov.Op):
    def __init__(self, inputs: Any = None) -> None:
        super().__init__(self, inputs)
        _made.append(self)

    def validate_and_infer_types(self) -> None:
        shapes = step_shapes(self.input_value(0).get_node().data.tobytes())
        self.set_output_size(len(shapes))
        for index, shape in enumerate(shapes):
            self.set_output_type(index, ov.Type.f32, ov.PartialShape(shape))

    def clone_with_new_inputs(self, inputs: Any) -> "HsgStep":
        return HsgStep(inputs)

    def visit_attributes(self, visitor: Any) -> bool:
        return True

    def has_evaluate(self) -> bool:
        return True

    def evaluate(self, outputs: Any, inputs: Any) -> bool:
        step, *tensors = (tensor.data for tensor in (*inputs, *outputs))
        run_step(step.tobytes(), tensors)
        return True


def convert_step(node: Any) -> Any:
    """For OpenVINO's ONNX reader."""
    return HsgStep([node.get_input(index) for index in range(node.get_input_size())]).outputs()


@contextmanager
def steps_released_with(owner: object) -> Iterator[None]:
    """Load a model inside this. OpenVINO never frees an operator written in Python, which would keep its weights."""
    with _loading:
        try:
            yield
        finally:
            weakref.finalize(owner, _detach, _made.copy()).atexit = False
            _made.clear()


def _detach(steps: list[HsgStep]) -> None:
    for step in steps:
        step.set_arguments([])

"""OpenVINO's module, imported quickly and quietly."""

import importlib
import sys
from typing import Any

_CONVERTER = "openvino.tools.ovc"


def _import_openvino() -> Any:
    """OpenVINO without its model converter, which takes a third of the import and brings the telemetry client."""
    if "openvino" in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        module = importlib.import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]

    def load_converter(name: str) -> Any:
        if name != "convert_model":
            raise AttributeError(f"module 'openvino' has no attribute {name!r}")
        return importlib.import_module(_CONVERTER).convert_model

    vars(module).setdefault("__getattr__", load_converter)  # for a program that uses it beside us
    return module


ov = _import_openvino()

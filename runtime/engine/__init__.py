"""TensorRT engines: `build.build_plan` makes one, and `Engine.load` runs it on host or device arrays."""

from hsganet.runtime.engine.runner import Engine

__all__ = ["Engine"]

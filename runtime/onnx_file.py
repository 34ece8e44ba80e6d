"""An exported model on disk."""

from dataclasses import dataclass
from pathlib import Path

from hsganet.kernels import KernelError, model_files
from hsganet.runtime.description import Description
from hsganet.runtime.errors import InputError


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    content: bytes
    description: Description

    @classmethod
    def read(cls, path: Path) -> "OnnxFile":
        try:
            content, metadata = model_files.read_onnx(path)
        except KernelError as error:
            raise InputError(str(error)) from error
        return cls(path, content, Description.from_metadata(metadata, path))

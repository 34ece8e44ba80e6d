"""A plan on disk: `engine.plan` as TensorRT wrote it, `engine.plan.json`, and its plugin library if it has one."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from hsganet.kernels import KernelError, model_files
from hsganet.runtime.description import Description
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import atomic_path
from hsganet.runtime.gpu import ON_THE_CPU, Gpu, gpus, require_gpu

TENSORRT, TENSORRT_RTX = "tensorrt", "tensorrt_rtx"


def manifest_path(plan: Path) -> Path:
    return plan.with_name(plan.name + ".json")


def plugins_path(plan: Path) -> Path:
    return plan.with_name(plan.name + ".plugins.so")


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Plan:
    path: Path
    content: bytes
    description: Description
    model: str  # the name of the ONNX file that it was built from; empty for the bundled model
    package: str  # TENSORRT or TENSORRT_RTX
    version: str
    sm: int
    plugins: Path | None = None
    checked_on: tuple[str, ...] = ()  # the kinds of GPU on which it has passed its probe

    @classmethod
    def read(cls, path: Path) -> "Plan":
        """The plan at `path`, if its files are whole and belong together."""
        try:
            content, keys = model_files.read_plan(path, _index(None))
        except KernelError as error:
            raise InputError(str(error)) from error
        return cls(
            path,
            content,
            Description.from_metadata(keys, manifest_path(path)),
            keys["model"],
            keys["tensorrt_package"],
            keys["tensorrt_version"],
            int(keys["sm"]),
            plugins_path(path) if keys["plugins_sha256"] else None,
            tuple(filter(None, keys["checked_on"].split(";"))),
        )

    def write_manifest(self) -> None:
        """Every value is text and none is nested, so that a reader needs very little."""
        keys = {
            "plan_format": str(model_files.plan_format()),
            "plan_bytes": str(len(self.content)),
            "plan_sha256": _sha256(self.content),
            "plugins_sha256": _sha256(self.plugins.read_bytes()) if self.plugins else "",
            "model": self.model,
            "tensorrt_package": self.package,
            "tensorrt_version": self.version,
            "sm": str(self.sm),
            "checked_on": ";".join(self.checked_on),
        }
        self._write(keys | self.description.to_metadata())

    def note_checked_on(self, name: str) -> None:
        """The other keys stay as they are, so the version that built the plan still reads it."""
        keys = json.loads(manifest_path(self.path).read_bytes())
        self._write(keys | {"checked_on": ";".join((*self.checked_on, name))})

    def _write(self, keys: dict[str, str]) -> None:
        with atomic_path(manifest_path(self.path)) as temporary:
            temporary.write_text(json.dumps(keys, indent=1) + "\n")

    def require(self, gpu: Gpu, version: str) -> None:
        """Refuse a plan that was built for another architecture or TensorRT version."""
        try:
            self._recipe().require(gpu.index, gpu.sm, gpu.name, version)
        except KernelError as error:
            raise InputError(str(error)) from error

    def refuse(self, cause: str, gpu: Gpu | None = None) -> NoReturn:
        raise InputError(f"{self.path}: {cause}; {self.advice(gpu)}")

    def advice(self, gpu: Gpu | None) -> str:
        """How to build it again for `gpu`, or for the GPU that it was meant for if none is here."""
        return self._recipe().advice(_index(gpu))

    def _recipe(self) -> model_files.Recipe:
        return model_files.Recipe(self.path, self.model, self.package, self.version, self.sm)


def read_for_gpu(path: Path, index: int) -> tuple[Plan, Gpu]:
    """The plan and the GPU to run it on. With no GPU, that matters more than a missing JSON file."""
    plan = Plan.read(path) if manifest_path(path).exists() else None
    gpu = require_gpu(index, path, ON_THE_CPU)
    return plan or Plan.read(path), gpu


def _index(gpu: Gpu | None) -> int:
    return gpu.index if gpu else 0 if gpus() else -1

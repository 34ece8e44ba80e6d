"""Runs the sections and writes the report."""

import json
import os
import platform
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from hsganet.export.gpu_check.results import SECTIONS, Result, Setup, Skipped
from hsganet.export.gpu_check.sanitizer import sanitize
from hsganet.export.gpu_check.section import run_apart
from hsganet.kernels import cuda, default_threads
from hsganet.kernels.cuda import toolchain
from hsganet.runtime.description import check_shape
from hsganet.runtime.errors import InputError
from hsganet.runtime.extras import require
from hsganet.runtime.files import atomic_path
from hsganet.runtime.gpu import gpu_index, require_gpu

FORMAT = 1
_PACKAGES = ("hsganet", "torch", "tensorrt", "onnxruntime", "pycuda", "cuda-bindings", "nvidia-cudnn")


def run(
    output: Path, device: str, shape: tuple[int, int, int], sections: Sequence[str], show: Callable[[Result], None]
) -> dict[str, Any]:
    check_shape(shape)
    gpu = None
    if device != "cpu":
        gpu = require_gpu(gpu_index(device), f"--device {device}", "`--device cpu --shape 32 48 48` rehearses")
        device = f"cuda:{gpu.index}"
    require("torch", "train")
    if device != "cpu":
        from hsganet.training.backend import require_cuda_build

        require_cuda_build(device)
    report: dict[str, Any] = {
        "format": FORMAT,
        "device": asdict(gpu) if gpu else "cpu",
        "shape": shape,
        "machine": {"python": platform.python_version(), "system": platform.platform(), "threads": default_threads()},
        "packages": {d.name: d.version for d in metadata.distributions() if (d.name or "").startswith(_PACKAGES)},
    }
    results: list[Result] = []
    _write(output, report, results, complete=False)
    with tempfile.TemporaryDirectory() as folder:
        for result in _results(Setup(device, shape, Path(folder)), sections):
            show(result)
            results.append(result)
            _write(output, report, results, complete=False)  # a run that is cut short still leaves what it found
    return _write(output, report, results, complete=True)


def _results(setup: Setup, sections: Sequence[str]) -> Iterator[Result]:
    yield (built := Result.of("build", "the CUDA kernels", lambda: _build(setup)))
    if built.status == "failed":  # the rest would test PyTorch's own operators, and pass
        return
    for name in sorted(set(sections), key=SECTIONS.index):
        yield from sanitize(setup) if name == "sanitizer" else run_apart(name, setup)


def _build(setup: Setup) -> None:
    if not setup.on_gpu:
        raise Skipped("a CPU doesn't use them")
    if not cuda.kernel_library() or (os.environ.get("TENSORRT_ROOT") and not cuda.plugin_library()):
        try:
            toolchain.build()
        except toolchain.BuildError as error:
            raise InputError(str(error)) from None


def _write(output: Path, head: dict[str, Any], results: list[Result], complete: bool) -> dict[str, Any]:
    statuses = Counter(result.status for result in results)
    targets = Counter(figure.met for result in results for figure in result.figures)
    summary: dict[str, int] = {status: statuses[status] for status in ("passed", "failed", "skipped")}
    summary |= {"targets met": targets[True], "targets missed": targets[False]}
    listed = [asdict(r) | {"figures": [asdict(f) | {"met": f.met} for f in r.figures]} for r in results]
    report = head | {"complete": complete, "summary": summary, "results": listed}
    with atomic_path(output) as temporary:
        temporary.write_text(json.dumps(report, indent=1) + "\n")
    return report

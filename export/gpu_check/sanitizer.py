"""The tests of the kernels once more, under compute-sanitizer."""

import os
from collections.abc import Iterator
from functools import partial

from hsganet.export.gpu_check.results import Result, Setup, Skipped, expect
from hsganet.export.gpu_check.section import run_apart
from hsganet.kernels.cuda import toolchain


def sanitize(setup: Setup) -> Iterator[Result]:
    for tool in ("memcheck", "racecheck"):
        for section in ("operators", "layers", "registration"):
            yield Result.of("sanitizer", f"{tool} on {section}", partial(_run, tool, section, setup))


def _run(tool: str, section: str, setup: Setup) -> None:
    setup.require_gpu()
    if not (program := toolchain.find_tool("compute-sanitizer")):
        raise Skipped("compute-sanitizer isn't installed")
    # Only our kernels: PyTorch's would take minutes, and it makes calls that it expects to fail.
    options = ["--tool", tool, "--error-exitcode", "99", "--kernel-name", "kns=hsg", "--report-api-errors", "no"]
    # Inside PyTorch's pooled blocks, a read past a tensor's end would go unseen.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    results = list(run_apart(section, setup, [program, *options], environment))
    failures = "\n".join(f"{result.name}: {result.detail}" for result in results if result.status == "failed")
    if "Device not supported" in failures:
        raise Skipped("compute-sanitizer doesn't support this GPU or sandbox")
    expect(results and not failures, failures or "nothing ran")

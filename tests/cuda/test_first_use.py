"""The first-use build of the CUDA kernels, with the real nvcc on a one-kernel source tree."""

import subprocess
import sys

import pytest

from hsganet.kernels import cuda
from hsganet.kernels.cuda import toolchain

SCRIPT = """
import sys
from pathlib import Path
from hsganet.kernels import cuda
from hsganet.kernels.cuda import toolchain
cuda.source_digest()
cuda.SOURCES = toolchain.SOURCES = Path(sys.argv[1])
print(cuda.ensure_kernel_library(int(sys.argv[2])))
"""


@pytest.fixture
def source_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("HSG_CUDA_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "package" / "cuda").mkdir(parents=True)
    (tmp_path / "package" / "cuda" / "kernel.cu").write_text("__global__ void fill(float* x) { *x = 1; }\n")
    return tmp_path / "package"


def run_concurrently(source_directory, *architectures):
    """Return the stdout and stderr of one process per architecture."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, "-c", SCRIPT, source_directory, str(sm)], **options) for sm in architectures
    ]
    return [process.communicate() for process in processes]


def test_concurrent_processes_build_once_and_a_new_architecture_is_added(nvcc, source_directory, tmp_path):
    results = run_concurrently(source_directory, 86, 86)
    library = cuda.kernel_library()
    assert library.is_relative_to(tmp_path / "cache") and cuda.read_architectures(library) == [86]
    assert [stdout for stdout, _ in results] == [f"{library}\n"] * 2
    [line] = "".join(stderr for _, stderr in results).splitlines()
    assert "compiling the CUDA kernels for SM 86" in line
    assert [path.name for path in source_directory.rglob("*")] == ["cuda", "kernel.cu"]

    assert run_concurrently(source_directory, 89) == [(f"{library}\n", "")]  # SM 86 code runs on SM 89
    run_concurrently(source_directory, 90)
    assert cuda.read_architectures(library) == [86, 90]


def test_a_compile_error_is_one_line_and_leaves_no_library(nvcc, source_directory):
    (source_directory / "cuda" / "kernel.cu").write_text("#error broken\n")
    [(stdout, stderr)] = run_concurrently(source_directory, 90)
    assert stdout == "None\n" and f"{cuda.BUILD_COMMAND} --sm 90" in stderr.splitlines()[-1]
    assert not list(cuda.list_library_directories()[0].glob("*.so"))


def test_a_missing_nvcc_is_reported_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HSG_CUDA_DIR", str(tmp_path))
    monkeypatch.setattr(toolchain, "find_tool", lambda name: None)
    assert [cuda.ensure_kernel_library(90), cuda.ensure_kernel_library(90)] == [None, None]
    [line] = capsys.readouterr().err.splitlines()
    assert "pip install '.[nvcc]'" in line

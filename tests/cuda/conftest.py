import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hsganet.kernels import cuda, default_threads
from hsganet.kernels.cuda import toolchain

HERE = Path(__file__).parent
PACKED_SOURCES = (*toolchain.OPERATORS, "convolution.cu", "stencils.cu")


def _run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="session")
def nvcc():
    """Its absence skips these tests only where CUDA isn't expected."""
    found = toolchain.find_tool("nvcc")
    if not found and not os.environ.get("CI"):
        pytest.skip("needs the CUDA toolkit: nvcc and its headers")
    return toolchain.find_nvcc()


@pytest.fixture(scope="session")
def tensorrt_root():
    if not os.environ.get("TENSORRT_ROOT"):
        pytest.skip("needs TensorRT's headers: set TENSORRT_ROOT")
    return Path(os.environ["TENSORRT_ROOT"])


@pytest.fixture(scope="session")
def built(nvcc, tmp_path_factory):
    """The real libraries, for two architectures. A slow test builds the rest."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HSG_CUDA_DIR", str(tmp_path_factory.mktemp("cuda")))
        return toolchain.build((75, 90))


@pytest.fixture(scope="session")
def emulator_flags(nvcc):
    plan = subprocess.run([nvcc, "--dryrun", "-c", "any.cu"], capture_output=True, text=True).stderr
    include = plan.split('INCLUDES="-I')[1].split('"')[0]
    flags = ["-std=c++17", "-Og", "-g1", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fsanitize=address"]
    return ["g++", *flags, "-isystem", include, "-isystem", f"{include}/cccl", "-include", HERE / "emulator.h"]


@pytest.fixture(scope="session")
def emulator_object(emulator_flags, tmp_path_factory):
    path = tmp_path_factory.mktemp("emulator") / "emulator.o"
    _run(*emulator_flags, "-c", HERE / "emulator.cpp", "-o", path)
    return path


@pytest.fixture(scope="session")
def emulated(emulator_flags, emulator_object, tmp_path_factory):
    """The environment of a process whose CUDA libraries are the same sources on the emulator, with AddressSanitizer."""
    folder, root = tmp_path_factory.mktemp("emulated"), os.environ.get("TENSORRT_ROOT")
    kernels, glue = toolchain.kernel_sources(), toolchain.plugin_sources() if root else []

    def compile_one(source):
        # A GPU faults on a misaligned pack, which x86 would read.
        extra = ["-fsanitize=alignment", "-fno-sanitize-recover=all"] if source.name in PACKED_SOURCES else []
        extra += ["-isystem", f"{root}/include"] if source in glue else []
        _run(*emulator_flags, *extra, "-x", "c++", "-c", source, "-o", folder / f"{source.name}.o")

    def link(name, sources):
        objects = [emulator_object, *(folder / f"{source.name}.o" for source in sources)]
        _run("g++", "-shared", "-fsanitize=address,alignment", "-Wl,-Bsymbolic", *objects, "-o", folder / name)
        cuda.stamp(folder / name).write_text(cuda.source_digest())

    with ThreadPoolExecutor(default_threads()) as pool:
        list(pool.map(compile_one, kernels + glue))
    link(cuda.KERNELS, kernels)
    if glue:
        link(cuda.PLUGINS, [source for source in kernels if source.name in toolchain.OPERATORS] + glue)
    preload = ":".join(_run("g++", f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so"))
    options = "detect_leaks=0:malloc_context_size=0:allocator_may_return_null=1:detect_stack_use_after_return=0"
    return os.environ | {"HSG_CUDA_DIR": str(folder), "LD_PRELOAD": preload, "ASAN_OPTIONS": options}

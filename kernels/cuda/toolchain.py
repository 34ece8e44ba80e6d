"""Drives nvcc. Both libraries link the CUDA runtime statically and TensorRT not at all, so they need only a driver."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from .._library import default_threads
from . import KERNELS, PLUGINS, SOURCES, list_library_directories, source_digest, stamp

ARCHITECTURES = (75, 80, 86, 89, 90, 120)
OLDEST_CUDA = (12, 8)
#: What the plugins need of the CUDA sources.
OPERATORS = ("max_relative.cu", "warp.cu", "runtime.cpp")
#: Compiled without fused multiply-adds, so that a registration's per-voxel arithmetic rounds as it does on a CPU.
NO_FMA_SOURCES = ("prepare.cu", "finish.cu", "fields.cu")


class BuildError(Exception):
    pass


@dataclass(frozen=True)
class Built:
    kernels: Path
    plugins: Path | None
    architectures: Sequence[int]
    #: ptxas's account of every kernel's registers and spills.
    report: str


def kernel_sources() -> list[Path]:
    return sorted(path for path in (SOURCES / "cuda").iterdir() if path.suffix in (".cu", ".cpp"))


def plugin_sources() -> list[Path]:
    return sorted((SOURCES / "plugins").glob("*.cpp"))


def _find_pip_toolkit() -> Path | None:
    try:
        return Path(str(metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")))
    except metadata.PackageNotFoundError:
        return None


def find_tool(name: str) -> str | None:
    """Search for a CUDA toolkit program in `$CUDA_HOME`, `$CUDA_PATH`, pip's packages, `$PATH` and /usr/local/cuda."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), _find_pip_toolkit()]
    candidates = (*(f"{home}/bin/{name}" for home in homes if home), name, f"/usr/local/cuda/bin/{name}")
    return next(filter(None, map(shutil.which, candidates)), None)


def find_nvcc() -> str:
    if not (nvcc := find_tool("nvcc")):
        raise BuildError(
            "nvcc wasn't found: run `pip install '.[nvcc]'` in hsganet's source directory, or set CUDA_HOME"
        )
    return nvcc


def _nvcc(*arguments: object) -> str:
    result = subprocess.run([find_nvcc(), *map(str, arguments)], capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise BuildError(f"nvcc failed:\n{result.stdout}{result.stderr}")
    return result.stdout + result.stderr


def _check_toolkit(architectures: Sequence[int]) -> None:
    release = re.search(r"release (\d+)\.(\d+)", _nvcc("--version"))
    if not release or (int(release[1]), int(release[2])) < OLDEST_CUDA:
        raise BuildError(f"{find_nvcc()} is too old: CUDA {'.'.join(map(str, OLDEST_CUDA))} or later is needed")
    known = _nvcc("--list-gpu-code").split()
    if unknown := [sm for sm in architectures if f"sm_{sm}" not in known]:
        raise BuildError(f"--sm {unknown[0]}: this nvcc knows only {', '.join(code[3:] for code in known)}")


def _targets(architectures: Sequence[int]) -> list[str]:
    """Nothing here needs more than SM 80 has, so one PTX serves all later cards, and is kept for those not listed."""
    flags = ["-gencode=arch=compute_75,code=sm_75"] if 75 in architectures else []
    if later := [f"sm_{sm}" for sm in architectures if sm >= 80]:
        flags.append(f"-gencode=arch=compute_80,code=[{','.join(later)},compute_80]")
    return flags


def _tensorrt_flags(root: Path | None, scratch: Path) -> list[str] | None:
    """What finds TensorRT's headers under `root`, $TENSORRT_ROOT or the system's folders; None if there are none."""
    if not root and os.environ.get("TENSORRT_ROOT"):
        root = Path(os.environ["TENSORRT_ROOT"])
    if root:
        if not (root / "include" / "NvInferRuntime.h").is_file():
            raise BuildError(f"{root}: isn't TensorRT's root, as it has no include/NvInferRuntime.h")
        return ["-isystem", str(root / "include")]
    (probe := scratch / "probe.cpp").write_text("#if __has_include(<NvInferRuntime.h>)\nhas_tensorrt\n#endif\n")
    return [] if "has_tensorrt" in _nvcc("-E", probe) else None


def has_tensorrt_headers() -> bool:
    """Return True if `$TENSORRT_ROOT` is set, or nvcc finds TensorRT's headers on the system include path."""
    if os.environ.get("TENSORRT_ROOT"):
        return True
    with tempfile.TemporaryDirectory() as scratch, suppress(BuildError):
        return _tensorrt_flags(None, Path(scratch)) is not None
    return False


def _compile(source: Path, scratch: Path, flags: Sequence[str]) -> str:
    rounding = ["-fmad=false"] if source.name in NO_FMA_SOURCES else []
    host = "-Xcompiler=-fPIC,-fvisibility=hidden,-ffp-contract=off"
    target = scratch / f"{source.name}.o"
    return _nvcc("-std=c++17", "-O2", host, "-Xptxas=-v", *rounding, *flags, "-c", source, "-o", target)


def _link(target: Path, sources: Sequence[Path], exports: str, scratch: Path, architectures: Sequence[int]) -> Path:
    """Exports are listed so that the CUDA runtime inside never meets another one in the same process."""
    (script := scratch / "exports").write_text(f"{{ global: {exports}; local: *; }};\n")
    objects = [scratch / f"{source.name}.o" for source in sources]
    linker = [f"-Xlinker=--version-script={script}", "-Xlinker=--no-undefined"]
    linker.append(f"-L{Path(find_nvcc()).parents[1] / 'lib'}")  # pip's layout; nvcc itself searches lib64
    _nvcc("-shared", "-cudart=static", *_targets(architectures), *linker, *objects, "-o", scratch / target.name)
    with tempfile.TemporaryDirectory(dir=target.parent) as beside:  # a running process keeps the old file
        os.replace(shutil.copy(scratch / target.name, beside), target)
        (new_stamp := Path(beside, "stamp")).write_text(" ".join(map(str, [source_digest(), *architectures])))
        new_stamp.replace(stamp(target))
    return target


def build_against_tensorrt(source: Path, scratch: Path) -> Path | None:
    """One file of host code as a library in `scratch`, or None without TensorRT's headers."""
    if (flags := _tensorrt_flags(None, scratch)) is None:
        return None
    target = scratch / f"lib{source.stem}.so"
    _nvcc("-std=c++17", "-shared", "-cudart=none", "-Xcompiler=-fPIC", *flags, source, "-ldl", "-o", target)
    return target


def prepare_output_directory(output: Path) -> None:
    """Create `output`, and raise BuildError unless it is writable."""
    try:
        output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output).close()
    except OSError as error:
        raise BuildError(
            f"{output}: can't be written ({error.strerror}); set HSG_CUDA_DIR to another directory"
        ) from None


def _choose_output_directory() -> Path:
    """Prefer the package to the per-user cache, so that one build serves every user of an installation."""
    directories = list_library_directories()
    return directories[-1] if os.access(directories[-1], os.W_OK) else directories[0]


def build(
    architectures: Sequence[int] = (),
    tensorrt_root: Path | None = None,
    output_directory: Path | None = None,
    with_plugins: bool = True,
) -> Built:
    """Compile and link the CUDA libraries.

    Args:
        architectures: SM numbers; by default `ARCHITECTURES`.
        tensorrt_root: The directory that holds include/NvInferRuntime.h; by default `$TENSORRT_ROOT`.
        output_directory: By default `$HSG_CUDA_DIR`, or the package if it is writable, or the per-user cache.
        with_plugins: Also build the TensorRT plugins if TensorRT's headers are found.
    """
    architectures, output = sorted(set(architectures or ARCHITECTURES)), output_directory or _choose_output_directory()
    _check_toolkit(architectures)
    prepare_output_directory(output)
    source_digest()  # of the sources as they are when compiled
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(default_threads()) as pool:
        scratch, targets = Path(temporary), _targets(architectures)
        tensorrt = _tensorrt_flags(tensorrt_root, scratch) if with_plugins else None
        kernels, glue = kernel_sources(), [] if tensorrt is None else plugin_sources()
        flags = [*targets, *(tensorrt or [])]
        report = "".join(pool.map(lambda source: _compile(source, scratch, flags), kernels + glue))
        library, plugins = _link(output / KERNELS, kernels, "hsgk_*", scratch, architectures), None
        if glue:
            sources = [path for path in kernels if path.name in OPERATORS] + glue
            plugins = _link(output / PLUGINS, sources, "getCreators; setLoggerFinder; hsg_*", scratch, architectures)
    return Built(library, plugins, architectures, report)

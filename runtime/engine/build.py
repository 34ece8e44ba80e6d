"""Builds a plan from an exported model, and writes it only once it has passed the probe or can't be run here."""

import shutil
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from hsganet.kernels.cuda import BUILD_COMMAND, ensure_kernel_library, tensorrt_major, toolchain
from hsganet.kernels.cuda.first_use import ensure_plugin_library
from hsganet.runtime import cache
from hsganet.runtime.backends import BUNDLED, SUFFIXES
from hsganet.runtime.engine.library import Library, library
from hsganet.runtime.engine.plan import TENSORRT, TENSORRT_RTX, Plan, plugins_path
from hsganet.runtime.engine.runner import Engine
from hsganet.runtime.errors import InputError
from hsganet.runtime.extras import needs
from hsganet.runtime.files import atomic_path
from hsganet.runtime.gpu import Gpu, gpu_index, gpus, require_gpu
from hsganet.runtime.onnx_file import OnnxFile
from hsganet.runtime.probe import Parity, ParityError


def build_plan(
    model: Path | None,
    output: Path,
    rtx: bool = False,
    sm: int | None = None,
    device: str = "cuda",
    plugins: bool = True,
) -> tuple[Plan, Parity | None]:
    """Build `model`, or the bundled one. The parity is None when the GPU that the plan is for isn't here."""
    if output.suffix.lower() not in SUFFIXES["tensorrt"]:
        raise InputError(f"{output}: the name must end in .plan, which is how hsg-run knows what it is")
    file = OnnxFile.read(model or BUNDLED)
    if device == "cpu":
        raise InputError("--device cpu: an engine is for a GPU; on the CPU, hsg-run takes the .onnx file as it is")
    gpu, sm = _target(rtx, sm, gpu_index(device))
    package = TENSORRT_RTX if rtx else TENSORRT
    tensorrt = library(package)
    with needs(package.replace("_", "-")):
        from hsganet.runtime.engine.cuda import Context
        from hsganet.runtime.engine.graph import tensorrt_graph
    library_path = _ensure_plugins(sm) if plugins and not rtx else None  # a plugin node aborts TensorRT-RTX
    if library_path and not tensorrt.version.startswith(f"{tensorrt_major(library_path)}."):
        raise InputError(
            f"{library_path}: was built for TensorRT {tensorrt_major(library_path)}, and this is {tensorrt.version}; "
            f"set TENSORRT_ROOT to its headers and run `{BUILD_COMMAND}`, or pass --no-plugins"
        )

    with ExitStack() as files:
        temporary = files.enter_context(atomic_path(output))
        if gpu:
            ensure_kernel_library(gpu.sm)
        graph = tensorrt_graph(file, plugins=library_path is not None).SerializeToString()
        with Context(gpu.index).current() if gpu else nullcontext():
            content = _compile(tensorrt, graph, file.path, sm if rtx else None, gpu, library_path)
        name = model.name if model else ""
        plan = Plan(output, content, file.description, name, package, tensorrt.version, sm, library_path)
        parity = None
        if gpu:
            with Engine(plan, gpu) as engine:
                parity = engine.self_test()
            if not parity.passed:
                advice = "; try --no-plugins" if library_path else ""
                raise ParityError(f"{file.path}: engine parity check failed, so nothing was written: {parity}{advice}")
            plan = replace(plan, checked_on=(gpu.name,))
        temporary.write_bytes(content)
        if library_path:
            shutil.copyfile(library_path, files.enter_context(atomic_path(plugins_path(output))))
        plan.write_manifest()
    if not library_path:
        plugins_path(output).unlink(missing_ok=True)  # an earlier plan's, which a loader would take for this one's
    return plan, parity


def _ensure_plugins(sm: int) -> Path | None:
    try:
        return ensure_plugin_library(sm)
    except toolchain.BuildError as error:
        raise InputError(f"the TensorRT plugins cannot be built (--no-plugins omits them): {error}") from error


def _target(rtx: bool, sm: int | None, device: int) -> tuple[Gpu | None, int]:
    """The architecture to build for, and the GPU of that kind if it is here."""
    if sm is None:
        instead = "to build for another machine's GPU, give its architecture, as in `--rtx --sm 89`"
        gpu = require_gpu(device, "building for this machine", instead)
        return gpu, gpu.sm
    here = next((gpu for gpu in gpus() if gpu.index == device and gpu.sm == sm), None)
    if not (rtx or here):
        raise InputError(f"--sm {sm}: TensorRT builds only for the GPU that it runs on; add --rtx to build for another")
    return here, sm


def _compile(
    tensorrt: Library, graph: bytes, source: Path, rtx_sm: int | None, gpu: Gpu | None, plugins: Path | None
) -> bytes:
    trt = tensorrt.trt
    builder = trt.Builder(tensorrt.logger)
    if plugins:
        tensorrt.load_plugins(builder, plugins)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, tensorrt.logger)  # owns the weights, so it must outlive the build
    if not parser.parse(graph):
        raise InputError(f"{source}: TensorRT can't parse it: {parser.get_error(0) if parser.num_errors else ''}")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # what the graph keeps in FP32 needs all of its bits

    timings = None
    timings_key = f"timings {tensorrt.version} {gpu and gpu.name}"
    if rtx_sm is not None:
        _choose_architecture(trt, config, rtx_sm, gpu_is_present=gpu is not None)
    else:  # TensorRT-RTX times nothing while it builds
        timings = _timing_cache(config, cache.read(timings_key)) or _timing_cache(config, b"")
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise InputError(f"{source}: TensorRT could not build it: {tensorrt.errors()}")
    if timings is not None:
        cache.write(timings_key, bytes(timings.serialize()))
    return bytes(plan)


def _choose_architecture(trt: Any, config: Any, sm: int, gpu_is_present: bool) -> None:
    known = [name[2:] for name in trt.ComputeCapability.__members__ if name.startswith("SM")]
    if str(sm) not in known and not gpu_is_present:
        raise InputError(f"TensorRT-RTX builds for SM {', '.join(known)}, not {sm}; run hsg-build on that GPU")
    config.num_compute_capabilities = 1
    # CURRENT is the GPU of the current CUDA context, whether or not its architecture is listed.
    if not config.set_compute_capability(getattr(trt.ComputeCapability, f"SM{sm}", trt.ComputeCapability.CURRENT), 0):
        raise InputError(f"TensorRT-RTX refused to build for SM {sm}; build without --rtx")


def _timing_cache(config: Any, stored: bytes) -> Any:
    """The attached cache, or None if TensorRT doesn't accept `stored` for this GPU."""
    timings = config.create_timing_cache(stored)
    return timings if timings is not None and config.set_timing_cache(timings, ignore_mismatch=False) else None
